#include "base/stream.h"

#include "base/alloc.h"
#include "base/io.h"

#include <sys/socket.h>

static ssize_t count_or_errno(ssize_t count)
{
    if (count >= 0)
        return count;
    return errno == EINTR ? -EAGAIN : error_negated(errno);
}

static ssize_t socket_read(struct stream *stream, void *bytes, size_t size)
{
    return count_or_errno(recv(stream->fd, bytes, size, 0));
}

static ssize_t socket_write(struct stream *stream, const void *bytes, size_t size)
{
    return count_or_errno(send(stream->fd, bytes, size, MSG_NOSIGNAL));
}

static void socket_close(struct stream *stream)
{
    fd_close(&stream->fd);
    free(stream);
}

struct stream *stream_from_socket(int fd)
{
    static const struct stream_ops ops = { socket_read, socket_write, socket_close };

    io_set_nonblocking(fd);
    struct stream *stream = NEW(struct stream);
    *stream = (struct stream){ .ops = &ops, .fd = fd };
    return stream;
}

/* A peer can keep the descriptor ready with bytes that carry nothing, so look at the clock too. */
static int await_stream(const struct stream *stream, short events, struct deadline until)
{
    return deadline_passed(until) ? -ETIMEDOUT : io_wait(stream->fd, events, until);
}

ssize_t stream_read(struct stream *stream, void *bytes, size_t size, struct deadline until)
{
    for (;;) {
        ssize_t count = stream->ops->read(stream, bytes, size);
        if (count != -EAGAIN)
            return count;
        TRY(await_stream(stream, POLLIN, until));
    }
}

int stream_write_all(struct stream *stream, const void *bytes, size_t size, struct deadline until)
{
    for (struct slice rest = { bytes, size }; rest.size > 0;) {
        ssize_t count = stream->ops->write(stream, rest.data, rest.size);
        if (count >= 0)
            rest = slice_after(rest, (size_t)count);
        else
            TRY(count == -EAGAIN ? await_stream(stream, POLLOUT, until) : (int)count);
    }
    return 0;
}

void stream_close(struct stream *stream)
{
    if (stream)
        stream->ops->close(stream);
}
