#include "core/internal/order.h"

#include "base/alloc.h"
#include "base/text.h"
#include "core/internal/checks.h"
#include "core/source.h"
#include "support/crypto.h"

#include <string.h>

#define DEFAULT_COMPILE_SECONDS 60
#define INTERRUPT_GRACE_MS 5000
#define MIN_QUEUE_MS 300000 /* A cell waits for its turn this long, or as long as it may run. */
#define MAX_TERMINAL_SIDE 4096

int check_output_cap(const struct core *core, struct amount bytes, int64_t *out, struct error *err)
{
    struct range range = { (double)core->settings.defaults.max_output_bytes, 0,
                           (double)core->settings.ceilings.max_output_bytes };
    return check_whole("max_output_bytes", bytes, range, out, err);
}

int check_terminal_size(struct amount cols, struct amount rows, struct message *out,
                        struct error *err)
{
    TRY(check_whole("cols", cols, (struct range){ 80, 1, MAX_TERMINAL_SIDE }, &out->cols, err));
    return check_whole("rows", rows, (struct range){ 24, 1, MAX_TERMINAL_SIDE }, &out->rows, err);
}

static int take_times(const struct core_settings *settings, struct order *order, struct error *err)
{
    const struct execute_request *request = order->request;
    double ceiling = settings->ceilings.timeout_seconds, run = 0, compile = 0;
    struct range runs = { request->longest_timeout ? ceiling : settings->defaults.timeout_seconds,
                          MIN_SECONDS, ceiling };
    struct range compiles = { MIN(DEFAULT_COMPILE_SECONDS, ceiling), MIN_SECONDS, ceiling };
    TRY(check_number("timeout_seconds", request->timeout_seconds, runs, &run, err));
    TRY(check_number("compile_timeout_seconds", request->compile_timeout_seconds, compiles,
                     &compile, err));
    order->message.timeout_ms = seconds_to_ms(run);
    order->message.compile_timeout_ms = order->plan.compile.count > 0 ? seconds_to_ms(compile) : 0;
    return 0;
}

static int take_input(struct order *order, struct error *err)
{
    const struct execute_request *request = order->request;
    if (request->input.data && request->input_path)
        return error_fail(err, ERROR_INVALID_REQUEST, "give stdin or stdin_path, and not both");
    if (request->input_path)
        TRY(check_path("stdin_path", request->input_path, err));
    order->message.stdin_path = request->input_path;
    order->input = request->input;
    if (!order->is_binary || !request->input.data)
        return 0;

    order->decoded_input = BUFFER(request->input.size + 3);
    if (base64_decode(&order->decoded_input, request->input) < 0)
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "stdin must be base64, since that is the encoding");
    order->input = buffer_slice(&order->decoded_input);
    return 0;
}

/* A line that is too long for an argument, or holds a NUL, goes to the shell as a file. */
static void plan_command(struct slice command, struct plan *plan)
{
    strings_add(&plan->argv, "bash");
    if (command.size < MAX_ARGUMENT_SIZE && !memchr(command.data, '\0', command.size)) {
        strings_add(&plan->argv, "-c");
        strings_add(&plan->argv, "--");
        strings_adopt(&plan->argv, xmemdup(command.data, command.size));
        return;
    }
    char hash[DIGEST_HEX_SIZE];
    struct plan_file *file = &plan->files[plan->file_count++];
    file->path = xformat(WIRE_SCRATCH "/%.24s/command", digest_hex(digest_sha256(command), hash));
    file->contents = BUFFER(command.size);
    buffer_append(&file->contents, command.data, command.size);
    strings_add(&plan->argv, file->path);
}

static int plan_fresh(struct order *order, struct error *err)
{
    const struct execute_request *request = order->request;
    if (request->code.data) {
        order->form = "code";
        order->message.standby = order->runtime->standby.count > 0 ? order->runtime->name : NULL;
        return plan_code(order->runtime, request->code, &order->plan, err);
    }

    plan_environment(order->runtime, &order->plan);
    if (request->command.data) {
        order->form = "command";
        order->message.fallback = "sh";
        plan_command(request->command, &order->plan);
        return 0;
    }
    order->form = "argv";
    strings_extend(&order->plan.argv, &request->argv);
    return check_argv(&request->argv, err);
}

static int plan_cell(struct order *order, struct error *err)
{
    const struct execute_request *request = order->request;
    if (request->argv.count > 0)
        return error_fail(err, ERROR_INVALID_REQUEST, "a session takes code, and not argv");
    TRY(check_session_name(request->session, err));
    TRY(plan_session(order->runtime, &order->plan, err));

    struct slice source = request->code.data ? request->code : request->command;
    order->cell = BUFFER(source.size);
    if (source_tidy(source, &order->cell) < 0)
        return error_set(err, ENOMEM, "copy the cell");

    order->form = "cell";
    order->message.session = request->session;
    order->message.tag = order->runtime->name;
    order->message.must_exist = request->session_must_exist;
    order->message.grace_ms = INTERRUPT_GRACE_MS;
    return 0;
}

static bool is_for_session(const struct execute_request *request)
{
    return request->session && *request->session;
}

static int choose_runtime(struct core *core, const char *own_language, struct order *order,
                          struct error *err)
{
    const struct execute_request *request = order->request;
    const char *language = request->language ? request->language : own_language;
    if (is_for_session(request) && request->command.data)
        language = "bash";
    TRY(runtimes_find(core->parts.runtimes, language, &order->runtime, err));

    /* What an image holds is its own affair, and a missing program is exit code 127. */
    return core->backend->has_images ? 0 : core_check_runtime(core, order->runtime, err);
}

int order_call(struct core *core, const char *language, const struct execute_request *request,
               struct order *out, struct error *err)
{
    *out = (struct order){ .request = request, .message.type = MESSAGE_EXECUTE };
    if (!!request->code.data + !!request->command.data + (request->argv.count > 0) != 1)
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "give exactly one of code (source), command (a shell line) and argv");
    if (request->cwd)
        TRY(check_path("cwd", request->cwd, err));
    TRY(encoding_read(request->encoding, &out->is_binary, err));
    TRY(check_output_cap(core, request->max_output_bytes, &out->max_output_bytes, err));
    TRY(check_env(&request->env, &out->env, err));
    TRY(check_files(&request->files, err));
    TRY(take_input(out, err));
    TRY(choose_runtime(core, language, out, err));
    TRY(is_for_session(request) ? plan_cell(out, err) : plan_fresh(out, err));
    TRY(take_times(&core->settings, out, err));

    struct message *message = &out->message;
    message->argv = out->plan.argv;
    message->compile_argv = out->plan.compile;
    message->env = out->env;
    message->env_defaults = out->plan.env_defaults;
    message->env_prefixes = out->plan.env_prefixes;
    message->cwd = request->cwd;
    message->wait_ms = message->session ? MAX(message->timeout_ms, MIN_QUEUE_MS) : 0;
    return 0;
}

int order_process(struct core *core, const char *language, const struct process_request *request,
                  struct order *out, struct error *err)
{
    const struct execute_request *execute = &request->execute;
    if (is_for_session(execute))
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "a background process cannot be in a session: leave session out");
    if (slice_of(request->note).size > MAX_NOTE_SIZE)
        return error_fail(err, ERROR_TOO_LARGE, "a process's description may hold %zu KiB",
                          MAX_NOTE_SIZE >> 10);
    TRY(order_call(core, language, execute, out, err));

    struct message *message = &out->message;
    if (request->has_terminal)
        TRY(check_terminal_size(request->cols, request->rows, message, err));
    if (!execute->timeout_seconds.is_given && !execute->longest_timeout)
        message->timeout_ms = 0;
    message->background = true;
    message->standby = NULL;
    message->text = request->note;
    message->buffer_bytes = out->max_output_bytes;
    message->keep_stdin = !request->close_input && !execute->input.data && !execute->input_path;
    return 0;
}

static int send_part(struct call *call, enum message_type type, const char *path,
                     struct slice bytes, struct error *err)
{
    struct slice first = { bytes.data, MIN(bytes.size, WIRE_MAX_DATA) };
    TRY(call_send(call, &(struct message){ .type = type, .path = path, .data = first }, err));
    return call_send_data(call, slice_after(bytes, first.size), err);
}

int order_send(const struct order *order, struct call *call, struct error *err)
{
    const struct pairs *files = &order->request->files;
    for (size_t i = 0; i < files->count; i++)
        TRY(send_part(call, MESSAGE_PART_FILE, files->items[i].key, files->items[i].value, err));
    for (size_t i = 0; i < order->plan.file_count; i++) {
        const struct plan_file *file = &order->plan.files[i];
        TRY(send_part(call, MESSAGE_PART_SOURCE, file->path, buffer_slice(&file->contents), err));
    }
    if (order->cell.size > 0)
        TRY(send_part(call, MESSAGE_PART_CELL, NULL, buffer_slice(&order->cell), err));
    if (order->input.size > 0)
        TRY(send_part(call, MESSAGE_PART_STDIN, NULL, order->input, err));
    TRY(call_send(call, &order->message, err));
    return call_flush(call, err);
}

void order_release(struct order *order)
{
    plan_clear(&order->plan);
    strings_clear(&order->env);
    buffer_clear(&order->cell);
    buffer_clear(&order->decoded_input);
}
