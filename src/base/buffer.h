/* Bytes that grow up to a ceiling. */
#pragma once

#include "base/scope.h"

#include <stdbool.h>

/* Borrowed bytes, which may hold NUL and need not end with one. */
struct slice {
    const char *data;
    size_t size;
};

struct slice slice_of(const char *text); /* NULL gives an empty slice. */
struct slice slice_after(struct slice bytes, size_t count);
struct slice slice_trim(struct slice text);
bool slice_is(struct slice bytes, const char *text);
bool slice_starts_with(struct slice bytes, const char *prefix);

/* Takes what comes before the next `separator`, or all that is left, and moves `rest` past it. */
struct slice slice_cut(struct slice *rest, char separator);

struct buffer {
    char *data; /* NULL until something is added, and from then on followed by a NUL. */
    size_t size;
    size_t capacity;
    size_t ceiling;
    int failure; /* The first failed append's result: a run of appends can be checked once. */
};

#define BUFFER(max_size) ((struct buffer){ .ceiling = (max_size) })
#define scoped_buffer scoped_value(buffer_clear)

/* Each returns 0, or -E2BIG or -ENOMEM with the contents unchanged. */
int buffer_append(struct buffer *buffer, const void *bytes, size_t size);
int buffer_append_text(struct buffer *buffer, const char *text);
int buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);

/* Makes room for `extra` bytes at data + size. Fill some, then call buffer_resize. */
int buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_resize(struct buffer *buffer, size_t size);

/* Drops `count` bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t count);

/* Neither gives NULL for an empty buffer. */
const char *buffer_text(const struct buffer *buffer);
struct slice buffer_slice(const struct buffer *buffer);

/* Hands the NUL-terminated contents to the caller, and leaves the buffer empty. */
char *buffer_take(struct buffer *buffer);

/* Frees the contents. The buffer keeps its ceiling and can be used again. */
void buffer_clear(struct buffer *buffer);
