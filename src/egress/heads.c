#include "egress/heads.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define HTTP_PORT 80
#define MAX_SIZE_DIGITS 18

int head_size(struct slice bytes)
{
    size_t searched = MIN(bytes.size, HEAD_MAX_SIZE);
    for (size_t i = 1; i < searched; i++) {
        size_t before = i >= 2 && bytes.data[i - 1] == '\r' ? i - 2 : i - 1;
        if (bytes.data[i] == '\n' && bytes.data[before] == '\n')
            return (int)i + 1;
    }
    return bytes.size >= HEAD_MAX_SIZE ? -E2BIG : 0;
}

static struct slice cut_line(struct slice *rest)
{
    struct slice line = slice_cut(rest, '\n');
    if (line.size > 0 && line.data[line.size - 1] == '\r')
        line.size--;
    return line;
}

static bool is_named(struct slice text, const char *name)
{
    return text.size == strlen(name) && strncasecmp(text.data, name, text.size) == 0;
}

static bool is_token(struct slice text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isalnum((unsigned char)text.data[i]) &&
            (!text.data[i] || !strchr("!#$%&'*+-.^_`|~", text.data[i])))
            return false;
    return text.size > 0;
}

/* Whatever the next reader might take for a line break would let a second request through. */
static bool has_controls(struct slice text)
{
    for (size_t i = 0; i < text.size; i++)
        if (iscntrl((unsigned char)text.data[i]) && text.data[i] != '\t')
            return true;
    return false;
}

static int64_t parse_size(struct slice digits)
{
    int64_t size = 0;
    if (digits.size == 0 || digits.size > MAX_SIZE_DIGITS)
        return -1;
    for (size_t i = 0; i < digits.size; i++) {
        if (!isdigit((unsigned char)digits.data[i]))
            return -1;
        size = size * 10 + (digits.data[i] - '0');
    }
    return size;
}

static int check_fields(struct proxy_request *request, struct error *err)
{
    int lengths = 0;
    struct slice rest = request->fields;
    for (struct slice line; (line = cut_line(&rest)).size > 0;) {
        struct slice value = line, name = slice_cut(&value, ':');
        if (!is_token(name) || name.size == line.size || has_controls(value))
            return error_fail(err, ERROR_INVALID_REQUEST, "a header is malformed");

        bool is_chunked = is_named(name, "transfer-encoding");
        if (!is_chunked && !is_named(name, "content-length"))
            continue;
        request->body_size = is_chunked ? -1 : parse_size(slice_trim(value));
        if (++lengths > 1 || (!is_chunked && request->body_size < 0))
            return error_fail(err, ERROR_INVALID_REQUEST, "the body's length is unclear");
    }
    return 0;
}

static bool parse_url(struct slice url, struct proxy_request *out)
{
    const char scheme[] = "http://";
    if (url.size < strlen(scheme) || strncasecmp(url.data, scheme, strlen(scheme)) != 0)
        return false;
    url = slice_after(url, strlen(scheme));

    size_t start = 0, end = 0;
    for (; end < url.size && !strchr("/?#", url.data[end]); end++)
        if (url.data[end] == '@')
            start = end + 1;
    out->path = slice_after(url, end);
    out->path = slice_cut(&out->path, '#');
    if (!endpoint_parse((struct slice){ url.data + start, end - start }, &out->target))
        return false;
    if (out->target.port == 0)
        out->target.port = HTTP_PORT;
    return true;
}

int proxy_request_parse(struct slice head, struct proxy_request *out, struct error *err)
{
    *out = (struct proxy_request){ .fields = head };
    struct slice line = cut_line(&out->fields);
    out->version = line;
    out->method = slice_cut(&out->version, ' ');
    struct slice target = slice_cut(&out->version, ' ');
    if (!is_token(out->method) || has_controls(line) || memchr(line.data, '\t', line.size) ||
        (!slice_is(out->version, "HTTP/1.1") && !slice_is(out->version, "HTTP/1.0")))
        return error_fail(err, ERROR_INVALID_REQUEST, "this is an HTTP/1.1 proxy");

    out->is_tunnel = slice_is(out->method, "CONNECT");
    if (out->is_tunnel ? !endpoint_parse(target, &out->target) || out->target.port == 0
                       : !parse_url(target, out))
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "the proxy takes http:// URLs, and CONNECT HOST:PORT for all else");
    return check_fields(out, err);
}

/* Max-Forwards could make another proxy echo a TRACE, with the operator's credentials in it. */
static bool is_for_this_hop(struct slice name)
{
    static const char *const names[] = {
        "connection",       "host",    "keep-alive", "max-forwards", "proxy-authorization",
        "proxy-connection", "upgrade",
    };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (is_named(name, names[i]))
            return true;
    return false;
}

static int write_fields_and_close(struct buffer *out, struct slice fields)
{
    for (struct slice line; (line = cut_line(&fields)).size > 0;) {
        struct slice value = line;
        if (is_for_this_hop(slice_cut(&value, ':')))
            continue;
        buffer_append(out, line.data, line.size);
        buffer_append_text(out, "\r\n");
    }
    buffer_append_text(out, "Connection: close\r\n\r\n");
    return out->failure;
}

int proxy_request_write(struct buffer *out, const struct proxy_request *request, bool to_proxy,
                        const char *authorization)
{
    if (request->is_tunnel && !to_proxy)
        return 0;

    char authority[AUTHORITY_SIZE];
    endpoint_format(&request->target, request->is_tunnel ? 0 : HTTP_PORT, authority);
    if (request->is_tunnel)
        buffer_printf(out, "CONNECT %s HTTP/1.1\r\n", authority);
    else
        buffer_printf(out, "%.*s %s%s%s%.*s %.*s\r\n", (int)request->method.size,
                      request->method.data, to_proxy ? "http://" : "", to_proxy ? authority : "",
                      slice_starts_with(request->path, "/") ? "" : "/", (int)request->path.size,
                      request->path.data, (int)request->version.size, request->version.data);

    buffer_printf(out, "Host: %s\r\n", authority);
    if (to_proxy && authorization)
        buffer_printf(out, "Proxy-Authorization: %s\r\n", authorization);
    if (!request->is_tunnel)
        return write_fields_and_close(out, request->fields);
    buffer_append_text(out, "\r\n");
    return out->failure;
}

int proxy_response_status(struct slice head)
{
    struct slice line = cut_line(&head);
    if (!slice_starts_with(slice_cut(&line, ' '), "HTTP/1."))
        return -EPROTO;
    int64_t status = parse_size(slice_cut(&line, ' '));
    return status >= 100 && status <= 999 ? (int)status : -EPROTO;
}

bool proxy_response_is_proxys_own(struct slice head)
{
    if (proxy_response_status(head) == 407)
        return true;
    for (struct slice line; (line = cut_line(&head)).size > 0;)
        if (is_named(slice_cut(&line, ':'), "x-squid-error"))
            return true;
    return false;
}

int proxy_response_write(struct buffer *out, struct slice head)
{
    struct slice line = cut_line(&head);
    buffer_append(out, line.data, line.size);
    buffer_append_text(out, "\r\n");
    return write_fields_and_close(out, head);
}
