#include "http/sse.h"

#include "support/json.h"

int sse_begin(struct http_request *request)
{
    http_add_header(request, "X-Accel-Buffering", "no");
    return http_stream_begin(request, 200, "text/event-stream", HTTP_UNKNOWN_SIZE);
}

static struct buffer begin_event(const char *event, const char *id)
{
    struct buffer text = BUFFER(SIZE_MAX);

    buffer_printf(&text, "event: %s\n", event);
    if (id)
        buffer_printf(&text, "id: %s\n", id);
    buffer_append_text(&text, "data: ");
    return text;
}

static int send_event(struct http_request *request, struct buffer *text)
{
    buffer_append_text(text, "\n\n");
    TRY(text->failure);
    return http_stream_write(request, buffer_slice(text));
}

int sse_send(struct http_request *request, const char *event, const char *id, struct slice data)
{
    scoped_buffer struct buffer text = begin_event(event, id);

    buffer_append(&text, data.data, data.size);
    return send_event(request, &text);
}

int sse_send_json(struct http_request *request, const char *event, const char *id,
                  const json_t *data)
{
    scoped_buffer struct buffer text = begin_event(event, id);

    TRY(json_write(&text, data));
    return send_event(request, &text);
}

int sse_keep_alive(struct http_request *request)
{
    return http_stream_write(request, slice_of(": keep-alive\n\n"));
}
