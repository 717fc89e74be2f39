#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#ifdef __GLIBC__
#include <malloc.h>
#endif

static void *or_abort(void *memory)
{
    if (!memory) {
        fputs("sandboxed: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xcalloc(size_t count, size_t size)
{
    return or_abort(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xresize(void *array, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total))
        return or_abort(NULL);
    return or_abort(realloc(array, MAX(total, 1)));
}

char *xstrdup(const char *text)
{
    return text ? xmemdup(text, strlen(text)) : NULL;
}

char *xmemdup(const void *bytes, size_t size)
{
    char *copy = or_abort(malloc(size + 1));
    if (size > 0)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

char *xformat(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_abort(size < 0 ? NULL : text);
}

/* malloc_trim does not shrink a thread's arena. Only free does, past a threshold that would grow
 * by itself, and never for a chunk that goes to a fast bin. */
void alloc_tune(void)
{
#ifdef __GLIBC__
    mallopt(M_TRIM_THRESHOLD, 512 << 10);
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_MXFAST, 0);
#endif
}

void alloc_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
