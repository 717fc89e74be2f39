#include "support/thread.h"

#include "base/io.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

static struct timespec timespec_of(int64_t us)
{
    return (struct timespec){ .tv_sec = us / 1000000, .tv_nsec = us % 1000000 * 1000 };
}

#ifdef __APPLE__ /* Its conditions cannot choose a clock, but they can wait for a span. */

void condition_init(pthread_cond_t *condition)
{
    pthread_cond_init(condition, NULL);
}

static int timed_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, struct deadline until)
{
    struct timespec span = timespec_of((int64_t)deadline_remaining_ms(until) * 1000);
    return pthread_cond_timedwait_relative_np(condition, mutex, &span);
}

#else

void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

static int timed_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, struct deadline until)
{
    struct timespec moment = timespec_of(until.monotonic_us);
    return pthread_cond_timedwait(condition, mutex, &moment);
}

#endif

int condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, struct deadline until)
{
    if (until.monotonic_us == DEADLINE_NEVER.monotonic_us)
        return -pthread_cond_wait(condition, mutex);
    return -timed_wait(condition, mutex, until);
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct error *err)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure ? error_set(err, failure, "start a thread") : 0;
}

int bell_open(struct bell *bell, struct error *err)
{
    int ends[2];
    int result = io_pipe(ends);
    if (result < 0)
        return error_set(err, -result, "make a pipe");
    io_set_nonblocking(ends[0]);
    io_set_nonblocking(ends[1]);
    *bell = (struct bell){ .fd = ends[0], .ring_fd = ends[1] };
    return 0;
}

void bell_ring(const struct bell *bell)
{
    int saved = errno;
    UNUSED ssize_t count = write(bell->ring_fd, "", 1); /* A full pipe is ringing already. */
    errno = saved;
}

void bell_reset(const struct bell *bell)
{
    char rings[256];
    while (read(bell->fd, rings, sizeof rings) == (ssize_t)sizeof rings)
        continue;
}

void bell_close(struct bell *bell)
{
    fd_close(&bell->fd);
    fd_close(&bell->ring_fd);
}
