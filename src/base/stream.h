/* A two-way byte stream: a socket, or whatever a backend tunnels one through.
 * It belongs to one thread at a time. */
#pragma once

#include "base/clock.h"
#include "base/scope.h"

#include <sys/types.h>

struct stream {
    const struct stream_ops *ops;
    int fd; /* For poll only. Poll after a call has said -EAGAIN: a stream may hold bytes itself. */
};

/* Neither call blocks. */
struct stream_ops {
    /* Gives a count, 0 at the end, -EAGAIN (poll for POLLIN) or another negative errno. */
    ssize_t (*read)(struct stream *stream, void *bytes, size_t size);

    /* Gives a count, -EAGAIN (poll for POLLOUT, then offer the same bytes again) or another
     * negative errno. Bytes that were counted are on their way without any further call. */
    ssize_t (*write)(struct stream *stream, const void *bytes, size_t size);

    void (*close)(struct stream *stream);
};

/* Takes over a connected socket, and makes it non-blocking. */
struct stream *stream_from_socket(int fd);

/* These wait, and give -ETIMEDOUT at the deadline. */
ssize_t stream_read(struct stream *stream, void *bytes, size_t size, struct deadline until);
int stream_write_all(struct stream *stream, const void *bytes, size_t size, struct deadline until);

void stream_close(struct stream *stream);
DEFINE_SCOPED(struct stream *, stream_close)
