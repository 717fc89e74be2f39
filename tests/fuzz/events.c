/* The C SDK's reading of a streamed execution. However the bytes are cut up, it must come to the
 * same end. The first byte chooses the encoding and the size of the pieces. */
#include "fuzz/fuzz.h"

#include "sdk/c/src/events.h"

#include <string.h>

#define CEILING 2048

static int collect(void *transcript, const char *bytes, size_t size)
{
    REQUIRE(size > 0);
    return buffer_append(transcript, bytes, size);
}

static void describe(const sandboxed_result *result, struct buffer *transcript)
{
    REQUIRE(result->output.data[result->output.size] == '\0');
    REQUIRE(result->out.data[result->out.size] == '\0');
    REQUIRE(result->err.data[result->err.size] == '\0');
    buffer_printf(transcript, "%s %s %s %s %s", result->outcome, result->signal, result->error,
                  result->exception_traceback, result->json);
    for (size_t i = 0; i < result->display_count; i++) {
        const char *text = sandboxed_result_display(result, i, "text/plain");
        buffer_append_text(transcript, text ? text : "");
    }
    REQUIRE(!sandboxed_result_display(result, result->display_count, "text/plain"));
}

static void read_stream(struct slice input, bool binary, size_t step, struct buffer *transcript)
{
    const sandboxed_run_options *options =
        SANDBOXED_RUN_OPTIONS(.binary = binary, .on_stdout = collect, .on_stderr = collect,
                              .context = transcript);
    scoped_value(sdk_events_clear) struct event_reader reader = sdk_events_begin(options, CEILING);
    for (size_t at = 0; at < input.size; at += step)
        sdk_events_feed(&reader, input.data + at, MIN(step, input.size - at));

    sandboxed_error error = { 0 };
    sandboxed_result *result = sdk_events_finish(&reader, &error);
    if (result)
        describe(result, transcript);
    else
        buffer_printf(transcript, "%s: %s", error.code, error.message);
    sandboxed_result_free(result);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    struct slice input = { (const char *)data + 1, size - 1 };
    scoped_buffer struct buffer whole = BUFFER(1 << 24);
    scoped_buffer struct buffer in_pieces = BUFFER(1 << 24);

    read_stream(input, data[0] & 1, size, &whole);
    read_stream(input, data[0] & 1, 1 + data[0] / 2U, &in_pieces);
    REQUIRE(whole.size == in_pieces.size);
    REQUIRE(memcmp(buffer_text(&whole), buffer_text(&in_pieces), whole.size) == 0);
    return 0;
}
