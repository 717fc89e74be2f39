/* An execution as server-sent events. Output is uncapped, so its JSON is written here directly:
 * jansson would copy it and then decode each character, at a fraction of the speed. */
#include "api/rest/bodies.h"
#include "api/rest/handlers.h"
#include "base/text.h"
#include "http/sse.h"

#include <inttypes.h>
#include <string.h>

static bool needs_escape(char c)
{
    return (unsigned char)c < ' ' || c == '"' || c == '\\';
}

static void append_escaped(struct buffer *out, struct slice text)
{
    size_t start = 0;

    for (size_t at = 0; at < text.size; at++) {
        char c = text.data[at];
        if (!needs_escape(c))
            continue;

        char escape[8] = { '\\', c };
        if (c == '\n')
            escape[1] = 'n';
        else if ((unsigned char)c < ' ')
            hex_encode(&c, 1, stpcpy(escape, "\\u00"));
        buffer_append(out, text.data + start, at - start);
        buffer_append_text(out, escape);
        start = at + 1;
    }
    buffer_append(out, text.data + start, text.size - start);
}

static void append_output(struct buffer *out, struct slice bytes, bool as_base64)
{
    scoped_buffer struct buffer repaired = BUFFER(SIZE_MAX);

    if (as_base64)
        base64_encode(out, bytes);
    else if (utf8_is_valid(bytes))
        append_escaped(out, bytes);
    else if (utf8_append_repaired(&repaired, bytes) < 0)
        out->failure = repaired.failure;
    else
        append_escaped(out, buffer_slice(&repaired));
}

static int send_output(struct http_request *http, const struct event *event, bool as_base64,
                       bool with_offset)
{
    scoped_buffer struct buffer data = BUFFER(SIZE_MAX);
    const char *name = "gap";
    char offset[24];

    if (event->kind == EVENT_GAP) {
        buffer_printf(&data, "{\"bytes\":%" PRIu64, event->missed_bytes);
    } else {
        name = event->kind == EVENT_STDOUT ? "stdout" : "stderr";
        buffer_append_text(&data, "{\"text\":\"");
        append_output(&data, event->bytes, as_base64);
        buffer_append_text(&data, "\"");
    }

    snprintf(offset, sizeof offset, "%" PRIu64, event->offset);
    if (with_offset)
        buffer_printf(&data, ",\"offset\":%s", offset);
    buffer_append_text(&data, "}");
    TRY(data.failure);
    return sse_send(http, name, with_offset ? offset : NULL, buffer_slice(&data));
}

int rest_stream_events(struct api_request *request, struct execution *execution, bool as_base64,
                       bool with_offsets)
{
    struct http_request *http = request->http;
    struct event event;

    TRY(sse_begin(http));
    for (;;) {
        if (!execution_next(execution, deadline_in_ms(SSE_KEEP_ALIVE_MS), &event))
            TRY(sse_keep_alive(http));
        else if (event.kind == EVENT_RESULT)
            break;
        else if (event.kind == EVENT_DISPLAY)
            TRY(sse_send_json(http, "display", NULL, event.display));
        else
            TRY(send_output(http, &event, as_base64, with_offsets));
    }

    scoped_json json_t *result = body_of_result(event.result);
    TRY(sse_send_json(http, "result", NULL, result));
    return http_stream_end(http);
}
