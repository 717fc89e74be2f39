#include "core/internal/crew.h"

#include "base/alloc.h"
#include "support/thread.h"

#include <utlist.h>

struct job {
    void (*run)(void *);
    void *argument;
    struct job *prev, *next;
};

struct crew {
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct job *jobs;
    size_t job_count;
    pthread_t *threads;
    size_t thread_count, max_threads, idle_count;
    bool is_closing;
};

struct crew *crew_new(size_t max_threads)
{
    struct crew *crew = NEW(struct crew);
    pthread_mutex_init(&crew->lock, NULL);
    condition_init(&crew->has_work);
    crew->threads = xcalloc(max_threads, sizeof *crew->threads);
    crew->max_threads = max_threads;
    return crew;
}

static struct job *await_job(struct crew *crew)
{
    LOCK_SCOPE(&crew->lock);
    crew->idle_count++;
    while (!crew->jobs && !crew->is_closing)
        condition_wait(&crew->has_work, &crew->lock, DEADLINE_NEVER);
    crew->idle_count--;

    struct job *job = crew->jobs;
    if (job) {
        DL_DELETE(crew->jobs, job);
        crew->job_count--;
    }
    return job;
}

static void *work(void *crew)
{
    for (struct job *job; (job = await_job(crew)); free(job))
        job->run(job->argument);
    return NULL;
}

static bool enqueue(struct crew *crew, void (*run)(void *), void *argument)
{
    LOCK_SCOPE(&crew->lock);
    if (crew->is_closing)
        return false;
    if (crew->job_count >= crew->idle_count && crew->thread_count < crew->max_threads &&
        thread_start(&crew->threads[crew->thread_count], work, crew, NULL) == 0)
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
    pthread_mutex_unlock(&crew->lock);

    for (size_t i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    pthread_cond_destroy(&crew->has_work);
    pthread_mutex_destroy(&crew->lock);
    free(crew->threads);
    free(crew);
}
