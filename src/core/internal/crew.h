/* Threads for work that blocks and that no request waits for. They start as they are needed, and
 * end when they have been idle for a while. */
#pragma once

#include <stddef.h>

struct crew;

struct crew *crew_new(size_t max_threads);

/* Where no thread can be had, the job is done at once. */
void crew_submit(struct crew *crew, void (*job)(void *), void *argument);

/* How many jobs wait for a thread. */
size_t crew_backlog(struct crew *crew);

/* Finishes every job first, those that jobs submit included. */
void crew_free(struct crew *crew);
