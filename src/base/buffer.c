#include "base/buffer.h"

#include "base/alloc.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct slice slice_of(const char *text)
{
    return text ? (struct slice){ text, strlen(text) } : (struct slice){ "", 0 };
}

struct slice slice_after(struct slice bytes, size_t count)
{
    count = MIN(count, bytes.size);
    return count ? (struct slice){ bytes.data + count, bytes.size - count } : bytes;
}

struct slice slice_trim(struct slice text)
{
    while (text.size > 0 && isspace((unsigned char)text.data[0]))
        text = slice_after(text, 1);
    while (text.size > 0 && isspace((unsigned char)text.data[text.size - 1]))
        text.size--;
    return text;
}

bool slice_is(struct slice bytes, const char *text)
{
    return bytes.size == strlen(text) && slice_starts_with(bytes, text);
}

bool slice_starts_with(struct slice bytes, const char *prefix)
{
    size_t size = strlen(prefix);
    return size == 0 || (bytes.size >= size && memcmp(bytes.data, prefix, size) == 0);
}

struct slice slice_cut(struct slice *rest, char separator)
{
    const char *found = rest->size ? memchr(rest->data, separator, rest->size) : NULL;
    struct slice before = { rest->data, found ? (size_t)(found - rest->data) : rest->size };
    *rest = slice_after(*rest, before.size + 1);
    return before;
}

static int fail(struct buffer *buffer, int result)
{
    if (buffer->failure == 0)
        buffer->failure = result;
    return result;
}

int buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (buffer->size > buffer->ceiling || extra > buffer->ceiling - buffer->size)
        return fail(buffer, -E2BIG);
    size_t needed = buffer->size + extra;
    if (buffer->data && needed <= buffer->capacity)
        return 0;

    size_t capacity = MIN(MAX(needed, 2 * buffer->capacity + 63), buffer->ceiling);
    char *data = capacity + 1 > capacity ? realloc(buffer->data, capacity + 1) : NULL;
    if (!data)
        return fail(buffer, -ENOMEM);
    data[buffer->size] = '\0';
    buffer->data = data;
    buffer->capacity = capacity;
    return 0;
}

void buffer_resize(struct buffer *buffer, size_t size)
{
    if (!buffer->data)
        return;
    buffer->size = MIN(size, buffer->capacity);
    buffer->data[buffer->size] = '\0';
}

int buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    int result = buffer_reserve(buffer, size);
    if (result < 0 || size == 0)
        return result;
    memcpy(buffer->data + buffer->size, bytes, size);
    buffer_resize(buffer, buffer->size + size);
    return 0;
}

int buffer_append_text(struct buffer *buffer, const char *text)
{
    return buffer_append(buffer, text, strlen(text));
}

int buffer_printf(struct buffer *buffer, const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0)
        return fail(buffer, -ENOMEM);

    int result = buffer_append(buffer, text, (size_t)size);
    free(text);
    return result;
}

void buffer_consume(struct buffer *buffer, size_t count)
{
    count = MIN(count, buffer->size);
    if (count == 0)
        return;
    memmove(buffer->data, buffer->data + count, buffer->size - count);
    buffer_resize(buffer, buffer->size - count);
}

const char *buffer_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

struct slice buffer_slice(const struct buffer *buffer)
{
    return (struct slice){ buffer_text(buffer), buffer->size };
}

char *buffer_take(struct buffer *buffer)
{
    char *data = MOVE(buffer->data);
    buffer_clear(buffer);
    return data ? data : xmemdup("", 0);
}

void buffer_clear(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = BUFFER(buffer->ceiling);
}
