#include "api/rest/bodies.h"
#include "api/rest/handlers.h"
#include "http/sse.h"

#include <inttypes.h>
#include <strings.h>

static json_t *event_data(const struct event *event, bool as_base64)
{
    switch (event->kind) {
    case EVENT_STDOUT:
    case EVENT_STDERR:
        return json_pack("{so}", "text", json_from_output(event->bytes, as_base64));
    case EVENT_DISPLAY:
        return json_incref(event->display);
    case EVENT_GAP:
        return json_pack("{sI}", "bytes", (json_int_t)event->missed_bytes);
    case EVENT_RESULT:
        break;
    }
    return body_of_result(event->result);
}

static int send_event(struct http_request *http, const struct event *event, bool as_base64,
                      bool with_offsets)
{
    static const char *const names[] = {
        [EVENT_STDOUT] = "stdout", [EVENT_STDERR] = "stderr", [EVENT_DISPLAY] = "display",
        [EVENT_GAP] = "gap",       [EVENT_RESULT] = "result",
    };
    scoped_json json_t *data = event_data(event, as_base64);
    char id[24];

    if (!with_offsets || event->kind == EVENT_RESULT)
        return sse_send_json(http, names[event->kind], NULL, data);

    snprintf(id, sizeof id, "%" PRIu64, event->offset);
    json_object_set_new(data, "offset", json_integer((json_int_t)event->offset));
    return sse_send_json(http, names[event->kind], id, data);
}

int rest_stream_events(struct api_request *request, struct execution *execution, bool as_base64,
                       bool with_offsets)
{
    struct event event = { 0 };

    TRY(sse_begin(request->http));
    while (event.kind != EVENT_RESULT) {
        if (execution_next(execution, deadline_in_ms(SSE_KEEP_ALIVE_MS), &event))
            TRY(send_event(request->http, &event, as_base64, with_offsets));
        else
            TRY(sse_keep_alive(request->http));
    }
    return http_stream_end(request->http);
}

static bool wants_base64(const struct execute_request *execute)
{
    return execute->encoding && strcasecmp(execute->encoding, "base64") == 0;
}

int rest_execute(struct api_request *request, struct error *err)
{
    struct target {
        const char *id, *namespace;
        bool stream;
    } target = { 0 };
    static const struct field fields[] = {
        { "sandbox_id", FIELD_TEXT, offsetof(struct target, id), .required = true },
        { "namespace", FIELD_TEXT, offsetof(struct target, namespace) },
        { "stream", FIELD_BOOL, offsetof(struct target, stream) },
        { 0 },
    };
    scoped_value(execute_request_clear) struct execute_request execute = { 0 };
    scoped(sandbox_release) struct sandbox *box = NULL;

    TRY(rest_refuse_query(request, err));
    TRY(body_read_execute(request->json, (struct field_group){ fields, &target }, &execute, err));
    TRY(sandbox_find(&request->caller, target.id, target.namespace, &box, err));

    if (target.stream) {
        scoped(execution_close) struct execution *execution = NULL;
        TRY(execution_start(box, &execute, OUTPUT_STREAMED, &execution, err));
        return rest_stream_events(request, execution, wants_base64(&execute), false);
    }

    scoped_result struct result result = { 0 };
    TRY(sandbox_execute(box, &execute, &result, err));
    return api_respond_json(request, 200, body_of_result(&result));
}

int rest_run(struct api_request *request, struct error *err)
{
    static const struct field fields[] = { { "stream", FIELD_BOOL }, { 0 } };
    scoped_value(create_request_clear) struct create_request create = { 0 };
    scoped_value(execute_request_clear) struct execute_request execute = { 0 };
    bool stream = false;

    TRY(rest_refuse_query(request, err));
    TRY(body_read_run(request->json, (struct field_group){ fields, &stream }, &create, &execute,
                      err));

    if (stream) {
        scoped(execution_close) struct execution *execution = NULL;
        TRY(execution_start_once(&request->caller, &create, &execute, OUTPUT_STREAMED, &execution,
                                 err));
        return rest_stream_events(request, execution, wants_base64(&execute), false);
    }

    scoped_result struct result result = { 0 };
    TRY(sandbox_run(&request->caller, &create, &execute, &result, err));
    return api_respond_json(request, 200, body_of_result(&result));
}
