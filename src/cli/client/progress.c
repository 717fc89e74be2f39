#include "cli/client/progress.h"

#include <stdio.h>
#include <unistd.h>

#define PATIENCE_MS 400
#define FRAME_MS 100
#define MEBIBYTE (1024.0 * 1024.0)
#define ERASE_REST "\033[K"

struct progress progress_begin(const char *label)
{
    return (struct progress){ .label = label,
                              .on_terminal = isatty(STDERR_FILENO),
                              .began_us = clock_monotonic_us(),
                              .next_frame = deadline_in_ms(PATIENCE_MS) };
}

void progress_advance(struct progress *progress, size_t bytes)
{
    progress->bytes += bytes;
    if (!progress->on_terminal || !deadline_passed(progress->next_frame))
        return;
    progress->next_frame = deadline_in_ms(FRAME_MS);

    double seconds = (double)(clock_monotonic_us() - progress->began_us) / 1e6;
    double done = (double)progress->bytes / MEBIBYTE;
    double total = (double)progress->total_bytes / MEBIBYTE;
    char state[80];
    if (progress->bytes == 0)
        snprintf(state, sizeof state, "%.0f s", seconds);
    else if (progress->total_bytes < progress->bytes)
        snprintf(state, sizeof state, "%.1f MiB, %.1f MiB/s", done, done / seconds);
    else
        snprintf(state, sizeof state, "%.1f of %.1f MiB (%.0f%%), %.1f MiB/s", done, total,
                 100 * done / total, done / seconds);
    fprintf(stderr, "\r%c %s: %s" ERASE_REST, "|/-\\"[progress->frames++ % 4], progress -> label,
            state);
}

void progress_end(struct progress *progress)
{
    if (EXCHANGE(progress->frames, 0) > 0)
        fputs("\r" ERASE_REST, stderr);
}
