/* One line on standard error that shows a slow job moving. It appears only on a terminal, and
 * only once the job has proved slow. */
#pragma once

#include "base/clock.h"
#include "base/scope.h"

struct progress {
    const char *label;
    uint64_t bytes;
    uint64_t total_bytes; /* 0 where that is not known. */
    bool on_terminal;
    int64_t began_us;
    struct deadline next_frame;
    unsigned frames;
};

#define scoped_progress scoped_value(progress_end)

struct progress progress_begin(const char *label);

/* A job that moves no bytes calls this with 0, to show that time passes. */
void progress_advance(struct progress *progress, size_t bytes);

/* Erases the line. */
void progress_end(struct progress *progress);
