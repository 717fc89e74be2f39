/* Every kind of call that listens to a guest. Each fails unless the guest saw it through, and
 * aborts if the core hands on something that it promises not to. */
#pragma once

#include "base/io.h"
#include "base/text.h"
#include "core/files.h"
#include "core/process.h"
#include "core/tunnel.h"
#include "fuzz/fuzz.h"

#include <string.h>

#define OUTPUT_CAP 100
#define MARKER_ROOM 64

static const struct execute_request brief_cell = {
    .code = { "1", 1 },
    .session = "main",
    .timeout_seconds = { true, 0.01 },
    .max_output_bytes = { true, OUTPUT_CAP },
};

static const struct execute_request brief_command = {
    .command = { "true", 4 },
    .timeout_seconds = { true, 0.01 },
    .max_output_bytes = { true, OUTPUT_CAP },
};

static int judge_result(const struct result *result, struct error *err)
{
    REQUIRE(result->stdout_text.size <= OUTPUT_CAP + MARKER_ROOM);
    REQUIRE(result->stderr_text.size <= OUTPUT_CAP + MARKER_ROOM);
    REQUIRE(result->output.size <= 2 * OUTPUT_CAP);
    REQUIRE(result->exit_code >= -1 && result->exit_code <= 255);
    REQUIRE(result_is_success(result) == !*result->error);
    REQUIRE(utf8_is_valid(slice_of(result->error)));
    if (result_is_success(result))
        return 0;
    return error_fail(err, ERROR_BACKEND_UNAVAILABLE, "%s: %s", outcome_name(result->outcome),
                      result->error);
}

static int follow(struct execution *execution, struct error *err)
{
    struct event event = { 0 };
    while (!execution_next(execution, DEADLINE_NEVER, &event) || event.kind != EVENT_RESULT) {
        REQUIRE(event.kind != EVENT_DISPLAY || json_is_object(event.display));
        REQUIRE(event.kind > EVENT_STDERR || event.bytes.size > 0);
    }
    return judge_result(event.result, err);
}

static int execute_buffered(struct sandbox *box, struct error *err)
{
    scoped_result struct result result = { 0 };
    TRY(sandbox_execute(box, &brief_command, &result, err));
    return judge_result(&result, err);
}

static int execute_streamed(struct sandbox *box, struct error *err)
{
    scoped(execution_close) struct execution *execution = NULL;
    TRY(execution_start(box, &brief_command, OUTPUT_STREAMED, &execution, err));
    return follow(execution, err);
}

static int start_process(struct sandbox *box, struct error *err)
{
    int64_t pid;
    return process_start(box, &(struct process_request){ .execute = brief_command }, &pid, err);
}

static int list_processes(struct sandbox *box, struct error *err)
{
    scoped_value(process_list_clear) struct process_list list = { 0 };
    return process_list(box, &list, err);
}

static int inspect_process(struct sandbox *box, struct error *err)
{
    scoped_value(process_state_clear) struct process_state state = { 0 };
    TRY(process_inspect(box, 2, &(struct inspect_request){ .max_output_bytes = GIVEN(OUTPUT_CAP) },
                        &state, err));
    return judge_result(&state.result, err);
}

static int list_sessions(struct sandbox *box, struct error *err)
{
    scoped_value(session_list_clear) struct session_list list = { 0 };
    return session_list(box, &list, err);
}

static int list_files(struct sandbox *box, struct error *err)
{
    scoped_value(entry_list_clear) struct entry_list list = { 0 };
    return files_list(box, ".", GIVEN(2), &list, err);
}

static int download(struct sandbox *box, enum transfer_kind kind, struct error *err)
{
    scoped(download_close) struct download *download = NULL;
    TRY(download_open(box, kind, "f", &download, err));
    char bytes[4096];
    int64_t total = 0;
    for (ssize_t count; (count = download_read(download, bytes, sizeof bytes, err)) != 0;) {
        TRY((int)count);
        total += count;
    }
    REQUIRE(kind == TRANSFER_FILE ? total == download_size(download) : total % 512 == 0);
    return 0;
}

static int download_file(struct sandbox *box, struct error *err)
{
    return download(box, TRANSFER_FILE, err);
}

static int download_tree(struct sandbox *box, struct error *err)
{
    return download(box, TRANSFER_ARCHIVE, err);
}

static int upload_file(struct sandbox *box, struct error *err)
{
    scoped(upload_close) struct upload *upload = NULL;
    scoped_value(entry_clear) struct entry entry = { 0 };
    TRY(upload_open(box, TRANSFER_FILE, "f", &upload, err));
    TRY(upload_write(upload, slice_of("text"), err));
    return upload_finish(upload, &entry, err);
}

static void ignore_change(const struct change *change, UNUSED void *context)
{
    REQUIRE(change->name && change->kind <= CHANGE_CHMOD);
}

static int poll_watcher(struct sandbox *box, struct error *err)
{
    return watcher_poll(box, 1, ignore_change, NULL, err);
}

/* ---- These may rightly wait for minutes, or for ever. ---- */

static int run_cell(struct sandbox *box, struct error *err)
{
    scoped_result struct result result = { 0 };
    TRY(sandbox_execute(box, &brief_cell, &result, err));
    REQUIRE(json_is_array(result.displays));
    return judge_result(&result, err);
}

static int stream_cell(struct sandbox *box, struct error *err)
{
    scoped(execution_close) struct execution *execution = NULL;
    TRY(execution_start(box, &brief_cell, OUTPUT_STREAMED, &execution, err));
    return follow(execution, err);
}

static int attach_to_process(struct sandbox *box, struct error *err)
{
    scoped(execution_close) struct execution *execution = NULL;
    TRY(process_attach(box, 2, 5, false, &execution, err));
    return follow(execution, err);
}

static int watch_directory(struct sandbox *box, struct error *err)
{
    scoped(watch_close) struct watch *watch = NULL;
    TRY(watch_open(box, ".", true, &watch, err));
    for (struct change change;; ignore_change(&change, NULL))
        TRY(watch_next(watch, DEADLINE_NEVER, &change, err));
}

static int read_tunnel(struct sandbox *box, struct error *err)
{
    scoped(stream_close) struct stream *tunnel = NULL;
    TRY(tunnel_open(box, 80, &tunnel, err));
    char bytes[100];
    ssize_t count;
    while ((count = stream_read(tunnel, bytes, sizeof bytes, DEADLINE_NEVER)) > 0)
        continue;
    return count < 0 ? error_set(err, (int)-count, "read the tunnel") : 0;
}

/* A fuzz input's first byte is an index into this: only append. */
static const struct exercise {
    const char *name;
    int (*run)(struct sandbox *box, struct error *err);
    bool is_open_ended;
} exercises[] = {
#define EXERCISE(function, ...)                                                                    \
    {                                                                                              \
#function, function, __VA_ARGS__                                                           \
    }
    EXERCISE(execute_buffered),
    EXERCISE(execute_streamed),
    EXERCISE(start_process),
    EXERCISE(list_processes),
    EXERCISE(inspect_process),
    EXERCISE(list_sessions),
    EXERCISE(list_files),
    EXERCISE(download_file),
    EXERCISE(download_tree),
    EXERCISE(upload_file),
    EXERCISE(poll_watcher),
    EXERCISE(run_cell, true),
    EXERCISE(stream_cell, true),
    EXERCISE(attach_to_process, true),
    EXERCISE(watch_directory, true),
    EXERCISE(read_tunnel, true),
#undef EXERCISE
};
