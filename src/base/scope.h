/* Scope-bound ownership: a local owns its resource until MOVE hands it on. */
#pragma once

#include <stddef.h>
#include <stdlib.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define UNUSED __attribute__((unused))

#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif

/* For a pointer: `scoped(sandbox_unref) struct sandbox *box = …`, once DEFINE_SCOPED has named the
 * destructor, which is not called for NULL. */
#define scoped(destructor) __attribute__((cleanup(destructor##_at_scope_end)))
#define DEFINE_SCOPED(type, destructor)                                                            \
    UNUSED static inline void destructor##_at_scope_end(type *variable)                            \
    {                                                                                              \
        if (*variable)                                                                             \
            destructor(*variable);                                                                 \
    }

/* For a struct that lives on the stack: `scoped_value(buffer_clear) struct buffer text = …`. */
#define scoped_value(clear) __attribute__((cleanup(clear)))

#define scoped_free __attribute__((cleanup(free_at_scope_end)))
#define scoped_fd __attribute__((cleanup(fd_close)))

#define MOVE(pointer) EXCHANGE(pointer, NULL)
#define MOVE_FD(fd) EXCHANGE(fd, -1)
#define EXCHANGE(variable, replacement)                                                            \
    __extension__({                                                                                \
        __typeof__(variable) previous_ = (variable);                                               \
        (variable) = (replacement);                                                                \
        previous_;                                                                                 \
    })

static inline void free_at_scope_end(void *variable)
{
    free(*(void **)variable);
}

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);
