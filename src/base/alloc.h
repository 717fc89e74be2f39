/* Allocation that aborts when memory runs out. It is for sizes that are small or already bounded;
 * whatever a client or a sandbox can grow belongs in a buffer, which has a ceiling and can fail. */
#pragma once

#include "base/scope.h"

#define NEW(type) ((type *)xcalloc(1, sizeof(type)))
#define RETURNS_MEMORY __attribute__((returns_nonnull, warn_unused_result))

RETURNS_MEMORY void *xcalloc(size_t count, size_t size);
RETURNS_MEMORY void *xresize(void *array, size_t count, size_t size);

/* NULL gives NULL. */
char *xstrdup(const char *text);

/* Copies exactly `size` bytes, and adds a NUL. */
RETURNS_MEMORY char *xmemdup(const void *bytes, size_t size);
RETURNS_MEMORY char *xformat(const char *format, ...) PRINTF_LIKE(1, 2);

/* Left alone, glibc keeps the memory of the busiest moment. With the first of these called at the
 * start and the second now and then, what is free goes back to the system. */
void alloc_tune(void);
void alloc_trim(void);
