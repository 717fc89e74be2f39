/* Threads, locks and timed waits. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

#include <pthread.h>

/* Holds the mutex to the end of the scope. */
#define LOCK_SCOPE(mutex)                                                                          \
    UNUSED scoped(pthread_mutex_unlock)                                                            \
    pthread_mutex_t *held_ = mutex_take(mutex)
DEFINE_SCOPED(pthread_mutex_t *, pthread_mutex_unlock)

static inline pthread_mutex_t *mutex_take(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

/* A condition for condition_wait, which gives 0 or -ETIMEDOUT. */
void condition_init(pthread_cond_t *condition);
int condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, struct deadline until);

/* Starts a joinable thread with every signal blocked. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct error *err);

/* A flag that poll can wait for: `fd` is readable from bell_ring until bell_reset. Any thread may
 * ring it, and so may a signal handler. */
struct bell {
    int fd;
    int ring_fd;
};

#define BELL_CLOSED ((struct bell){ -1, -1 })

int bell_open(struct bell *bell, struct error *err);
void bell_ring(const struct bell *bell);
void bell_reset(const struct bell *bell);
void bell_close(struct bell *bell);
