#include "api/e2b/connect.h"

#include "base/text.h"
#include "support/json.h"

#define FLAG_LAST 2
#define MAX_KEEP_ALIVE_SECONDS 15
#define MAX_TIMEOUT_MS 9999999999 /* The protocol allows ten digits. */

int connect_take_frame(struct slice *bytes, size_t max_size, struct slice *message,
                       struct error *err)
{
    if (bytes->size < CONNECT_HEADER_SIZE)
        return 0;
    const unsigned char *header = (const unsigned char *)bytes->data;
    size_t size =
        (size_t)header[1] << 24 | (size_t)header[2] << 16 | (size_t)header[3] << 8 | header[4];
    if (header[0] != 0)
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "the request must be frames of uncompressed JSON");
    if (size > max_size)
        return error_fail(err, ERROR_TOO_LARGE, "a frame may hold %zu bytes", max_size);
    if (bytes->size - CONNECT_HEADER_SIZE < size)
        return 0;

    *message = (struct slice){ bytes->data + CONNECT_HEADER_SIZE, size };
    *bytes = slice_after(*bytes, CONNECT_HEADER_SIZE + size);
    return 1;
}

int connect_read_request(struct api_request *request, json_t **out, struct error *err)
{
    struct slice rest = request->body, message = { 0 };
    int taken = connect_take_frame(&rest, API_MAX_BODY_SIZE, &message, err);
    TRY(taken);
    if (!taken || rest.size)
        return error_fail(err, ERROR_INVALID_REQUEST, "the request must be exactly one frame");
    return api_parse_json(request, message, out, err);
}

static int64_t number_in_header(const struct api_request *request, const char *name, int64_t max)
{
    const char *text = http_header(request->http, name);
    int64_t number = 0;
    return text && text_to_integer(text, &number) == 0 && number > 0 ? MIN(number, max) : 0;
}

int64_t connect_timeout_ms(const struct api_request *request)
{
    return number_in_header(request, "Connect-Timeout-Ms", MAX_TIMEOUT_MS);
}

struct deadline connect_deadline(const struct api_request *request)
{
    int64_t ms = connect_timeout_ms(request);
    return ms ? deadline_in_ms(ms) : DEADLINE_NEVER;
}

struct deadline connect_next_wake(const struct api_request *request, struct deadline until)
{
    int64_t seconds = number_in_header(request, "Keepalive-Ping-Interval", MAX_KEEP_ALIVE_SECONDS);
    return deadline_earlier(until,
                            deadline_in_ms(1000 * (seconds ? seconds : MAX_KEEP_ALIVE_SECONDS)));
}

static int send_frame(struct http_request *http, char flags, json_t *taken)
{
    scoped_json json_t *message = taken;
    scoped_buffer struct buffer frame = BUFFER(API_MAX_BODY_SIZE);
    TRY(buffer_append(&frame, (char[CONNECT_HEADER_SIZE]){ flags }, CONNECT_HEADER_SIZE));
    TRY(json_write(&frame, message));
    for (size_t i = 4, size = frame.size - CONNECT_HEADER_SIZE; i > 0; i--, size >>= 8)
        frame.data[i] = (char)(size & 0xFF);

    if (!http_status(http))
        TRY(http_stream_begin(http, 200, CONNECT_STREAM_TYPE, HTTP_UNKNOWN_SIZE));
    return http_stream_write(http, buffer_slice(&frame));
}

int connect_send(struct api_request *request, json_t *message)
{
    return send_frame(request->http, 0, message);
}

int connect_end(struct api_request *request, const char *code, const char *message)
{
    json_t *ending = json_pack("{s:o*}", "error", code ? connect_error(code, message) : NULL);
    if (send_frame(request->http, FLAG_LAST, ending) == 0)
        http_stream_end(request->http);
    return 0;
}

json_t *connect_error(const char *code, const char *message)
{
    return json_pack("{s:s, s:o}", "code", code, "message", json_from_text(message));
}

const char *connect_code(const struct error *err)
{
    static const char *const names[ERROR_CODE_COUNT] = {
        [ERROR_INVALID_REQUEST] = "invalid_argument",
        [ERROR_UNSUPPORTED_LANGUAGE] = "invalid_argument",
        [ERROR_IS_DIRECTORY] = "invalid_argument",
        [ERROR_TOO_LARGE] = "invalid_argument",
        [ERROR_UNAUTHORIZED] = "unauthenticated",
        [ERROR_FORBIDDEN] = "permission_denied",
        [ERROR_PERMISSION_DENIED] = "permission_denied",
        [ERROR_SANDBOX_NOT_FOUND] = "unavailable",
        [ERROR_BACKEND_UNAVAILABLE] = "unavailable",
        [ERROR_NOT_FOUND] = "not_found",
        [ERROR_CONFLICT] = "failed_precondition",
        [ERROR_DISK_FULL] = "failed_precondition",
        [ERROR_QUOTA_EXCEEDED] = "resource_exhausted",
    };
    return names[err->code] ? names[err->code] : "internal";
}
