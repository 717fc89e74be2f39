#include "core/internal/crew.h"

#include "base/alloc.h"
#include "support/thread.h"

#include <utlist.h>

#define IDLE_MS 5000

struct job {
    void (*run)(void *);
    void *argument;
    struct job *prev, *next;
};

/* A thread that has left is joined by the next one to leave, and the last by crew_free. */
struct leaver {
    pthread_t thread;
    bool exists;
};

struct crew {
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_shrunk;
    struct job *jobs;
    size_t job_count;
    struct leaver last_leaver;
    size_t thread_count, max_threads, idle_count;
    bool is_closing;
};

struct crew *crew_new(size_t max_threads)
{
    struct crew *crew = NEW(struct crew);
    pthread_mutex_init(&crew->lock, NULL);
    condition_init(&crew->has_work);
    condition_init(&crew->has_shrunk);
    crew->max_threads = max_threads;
    return crew;
}

static void join(struct leaver leaver)
{
    if (leaver.exists)
        pthread_join(leaver.thread, NULL);
}

/* With no job, the caller has left the crew, and is to join `previous`. */
static struct job *await_job(struct crew *crew, struct leaver *previous)
{
    LOCK_SCOPE(&crew->lock);
    struct deadline until = deadline_in_ms(IDLE_MS);
    crew->idle_count++;
    while (!crew->jobs && !crew->is_closing && !deadline_passed(until))
        condition_wait(&crew->has_work, &crew->lock, until);
    crew->idle_count--;

    struct job *job = crew->jobs;
    if (job) {
        DL_DELETE(crew->jobs, job);
        crew->job_count--;
    } else {
        *previous = crew->last_leaver;
        crew->last_leaver = (struct leaver){ pthread_self(), true };
        crew->thread_count--;
        pthread_cond_signal(&crew->has_shrunk);
    }
    return job;
}

static void *work(void *crew)
{
    struct leaver previous = { 0 };
    for (struct job *job; (job = await_job(crew, &previous)); free(job))
        job->run(job->argument);
    join(previous);
    return NULL;
}

static bool enqueue(struct crew *crew, void (*run)(void *), void *argument)
{
    LOCK_SCOPE(&crew->lock);
    if (crew->is_closing)
        return false;
    pthread_t thread;
    if (crew->job_count >= crew->idle_count && crew->thread_count < crew->max_threads &&
        thread_start(&thread, work, crew, NULL) == 0)
        crew->thread_count++;
    if (crew->thread_count == 0)
        return false;

    struct job *job = NEW(struct job);
    *job = (struct job){ .run = run, .argument = argument };
    DL_APPEND(crew->jobs, job);
    crew->job_count++;
    pthread_cond_signal(&crew->has_work);
    return true;
}

void crew_submit(struct crew *crew, void (*job)(void *), void *argument)
{
    if (!enqueue(crew, job, argument))
        job(argument);
}

size_t crew_backlog(struct crew *crew)
{
    LOCK_SCOPE(&crew->lock);
    return crew->job_count;
}

void crew_free(struct crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    crew->is_closing = true;
    pthread_cond_broadcast(&crew->has_work);
    while (crew->thread_count > 0)
        condition_wait(&crew->has_shrunk, &crew->lock, DEADLINE_NEVER);
    pthread_mutex_unlock(&crew->lock);

    join(crew->last_leaver);
    pthread_cond_destroy(&crew->has_shrunk);
    pthread_cond_destroy(&crew->has_work);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}
