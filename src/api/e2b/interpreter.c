/* runCode. A context is a session, and each language's default one is named after it. */
#include "api/e2b/traffic.h"
#include "base/alloc.h"
#include "base/text.h"
#include "core/core.h"
#include "core/process.h"
#include "core/runtime.h"
#include "support/crypto.h"

#include <string.h>

#define CONTEXT_ID_LENGTH 24
#define KEEP_ALIVE_MS 15000
#define HOME "/home/user"

static int find_runtime(const struct api_request *request, const struct sandbox *box,
                        const struct runtime **out, struct error *err)
{
    const char *language = sandbox_record(box)->shape.language;
    TRY(value_text(request->json, "language", &language, err));
    return runtimes_find(core_parts(request->core)->runtimes, language, out, err);
}

static json_t *describe_context(const char *id, const char *language, const char *cwd)
{
    return json_pack("{s:o, s:o, s:o}", "id", json_from_text(id), "language",
                     json_from_text(text_equal(language, "node") ? "javascript" : language), "cwd",
                     json_from_text(cwd && *cwd ? cwd : HOME));
}

int e2b_create_context(struct api_request *request, struct error *err)
{
    scoped(sandbox_release) struct sandbox *box = NULL;
    const struct runtime *runtime = NULL;
    TRY(access_enter(request, &box, err));
    TRY(find_runtime(request, box, &runtime, err));

    char id[CONTEXT_ID_LENGTH + 1];
    struct execute_request start = { .code = slice_of(""),
                                     .language = runtime->name,
                                     .session = random_token(id, CONTEXT_ID_LENGTH) };
    scoped_result struct result result = { 0 };
    TRY(value_text(request->json, "cwd", &start.cwd, err));
    TRY(sandbox_execute(box, &start, &result, err));
    if (!result_is_success(&result)) {
        session_end(box, id, err);
        return error_fail(err, ERROR_INVALID_REQUEST, "the interpreter did not start: %s %.300s",
                          result.error, buffer_text(&result.stderr_text));
    }
    return api_respond_json(request, 200, describe_context(id, runtime->name, start.cwd));
}

int e2b_list_contexts(struct api_request *request, struct error *err)
{
    scoped(sandbox_release) struct sandbox *box = NULL;
    scoped_value(session_list_clear) struct session_list list = { 0 };
    TRY(access_enter(request, &box, err));
    TRY(session_list(box, &list, err));

    json_t *contexts = json_array();
    for (size_t i = 0; i < list.count; i++) {
        const struct session_info *it = &list.items[i];
        json_array_append_new(contexts, describe_context(it->name, it->language, it->cwd));
    }
    return api_respond_json(request, 200, contexts);
}

static int change_context(struct api_request *request,
                          int (*change)(struct sandbox *, const char *, struct error *),
                          struct error *err)
{
    scoped(sandbox_release) struct sandbox *box = NULL;
    TRY(access_enter(request, &box, err));
    TRY(change(box, api_parameter(request, "id"), err));
    return api_respond_json(request, 200, json_object());
}

int e2b_restart_context(struct api_request *request, struct error *err)
{
    return change_context(request, session_restart, err);
}

int e2b_remove_context(struct api_request *request, struct error *err)
{
    return change_context(request, session_end, err);
}

/* Takes over `fields`. In ASCII, since the Python SDK would also break a line at U+2028. */
static int send_line(struct http_request *http, const char *type, json_t *fields)
{
    scoped_json json_t *line = fields;
    json_object_set_new(line, "type", json_string(type));
    scoped_free char *text = json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (!text)
        return -ENOMEM;
    size_t size = strlen(text);
    text[size] = '\n';
    return http_stream_write(http, (struct slice){ text, size + 1 });
}

static const char *result_field(const char *media_type)
{
    static const char *const fields[][2] = {
        { "text/plain", "text" },        { "text/html", "html" },
        { "text/markdown", "markdown" }, { "text/latex", "latex" },
        { "image/svg+xml", "svg" },      { "image/png", "png" },
        { "image/jpeg", "jpeg" },        { "application/pdf", "pdf" },
        { "application/json", "json" },  { "application/javascript", "javascript" },
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        if (text_equal(fields[i][0], media_type))
            return fields[i][1];
    return NULL;
}

/* E2B shows a string as itself, and not as its repr. */
static void strip_quotes(json_t *result)
{
    struct slice text = json_bytes(json_object_get(result, "text"));
    if (text.size >= 2 && (text.data[0] == '\'' || text.data[0] == '"') &&
        text.data[text.size - 1] == text.data[0])
        json_object_set_new(result, "text", json_stringn(text.data + 1, text.size - 2));
}

static json_t *describe_display(const struct event *event)
{
    json_t *result = json_pack("{s:b}", "is_main_result", event->is_cell_value);
    scoped_json json_t *extra = json_object();
    const char *media_type = NULL;
    json_t *value = NULL;
    json_object_foreach(event->display, media_type, value) {
        const char *field = result_field(media_type);
        json_object_set(field ? result : extra, field ? field : media_type, value);
    }
    if (json_object_size(extra))
        json_object_set(result, "extra", extra);
    strip_quotes(result);
    return result;
}

static json_t *describe_failure(const struct result *result)
{
    const json_t *exception = result->exception;
    if (exception)
        return json_pack("{s:O, s:O, s:O}", "name", json_object_get(exception, "name"), "value",
                         json_object_get(exception, "message"), "traceback",
                         json_object_get(exception, "traceback"));

    scoped_free char *value = xformat(
        "%s%s", result->error, result->session_restarted ? " (the context was restarted)" : "");
    return json_pack("{s:s, s:o, s:s}", "name", "ExecutionError", "value", json_from_text(value),
                     "traceback", "");
}

/* Where the sandbox has gone the stream is cut, which makes the SDK ask after its health. */
static void send_ending(struct http_request *http, const struct result *result)
{
    if (result->outcome == OUTCOME_LOST || result->outcome == OUTCOME_CANCELLED)
        return;
    if (result->cell_number)
        send_line(http, "number_of_executions",
                  json_pack("{s:I}", "execution_count", (json_int_t)result->cell_number));
    if (!result_is_success(result))
        send_line(http, "error", describe_failure(result));
    if (send_line(http, "end_of_execution", json_object()) == 0)
        http_stream_end(http);
}

static int send_output(struct http_request *http, const struct event *event)
{
    if (event->kind == EVENT_DISPLAY)
        return send_line(http, "result", describe_display(event));
    return send_line(http, event->kind == EVENT_STDOUT ? "stdout" : "stderr",
                     json_pack("{s:o, s:I}", "text", json_from_bytes(event->bytes), "timestamp",
                               (json_int_t)clock_wall_ms() * 1000000));
}

static void relay(struct http_request *http, struct execution *execution)
{
    int sent = http_stream_begin(http, 200, "application/x-ndjson", HTTP_UNKNOWN_SIZE);
    while (sent == 0) {
        struct event event;
        if (!execution_next(execution, deadline_in_ms(KEEP_ALIVE_MS), &event)) {
            sent = send_line(http, "keepalive", json_object());
        } else if (event.kind != EVENT_RESULT) {
            sent = send_output(http, &event);
        } else {
            send_ending(http, event.result);
            return;
        }
    }
}

/* Borrows the language from `sessions`. */
static int choose_context(struct sandbox *box, struct session_list *sessions,
                          struct execute_request *cell, struct error *err)
{
    TRY(session_list(box, sessions, err));
    for (size_t i = 0; i < sessions->count; i++) {
        if (text_equal(sessions->items[i].name, cell->session)) {
            cell->language = sessions->items[i].language;
            cell->session_must_exist = true;
            return 0;
        }
    }
    return error_fail(err, ERROR_NOT_FOUND, "context %s not found", cell->session);
}

/* A language without sessions runs as a whole program. */
static int choose_default_context(const struct api_request *request, const struct sandbox *box,
                                  struct execute_request *cell, struct error *err)
{
    const struct runtime *runtime = NULL;
    TRY(find_runtime(request, box, &runtime, err));
    cell->language = runtime->name;
    cell->session = runtime->session.count ? runtime->name : NULL;
    return 0;
}

int e2b_execute(struct api_request *request, struct error *err)
{
    const json_t *code = json_object_get(request->json, "code");
    scoped(sandbox_release) struct sandbox *box = NULL;
    TRY(access_enter(request, &box, err));
    if (!json_is_string(code))
        return error_fail(err, ERROR_INVALID_REQUEST, "code must be a string");

    /* The SDKs send no timeout: they hang up, which interrupts the cell. */
    scoped_value(execute_request_clear) struct execute_request cell = { .code = json_bytes(code),
                                                                        .longest_timeout = true };
    scoped_value(session_list_clear) struct session_list sessions = { 0 };
    TRY(value_pairs(request->json, "env_vars", &cell.env, err));
    TRY(value_text(request->json, "context_id", &cell.session, err));
    TRY(cell.session ? choose_context(box, &sessions, &cell, err)
                     : choose_default_context(request, box, &cell, err));

    scoped(execution_close) struct execution *execution = NULL;
    TRY(execution_start(box, &cell, OUTPUT_STREAMED, &execution, err));
    relay(request->http, execution);
    return 0;
}
