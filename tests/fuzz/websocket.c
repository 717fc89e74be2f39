/* A client's frames, arriving in pieces, are echoed to a client that sometimes does not read. The
 * first byte gives the size of the pieces, and the second how often the stream is not ready. */
#include "fuzz/fuzz.h"

#include "base/text.h"
#include "http/websocket.h"

#include <errno.h>
#include <string.h>

struct script {
    struct stream stream;
    struct slice input;
    size_t piece_size;
    unsigned stall_period, calls;
    bool is_closed;
};

static bool stalls(struct script *script)
{
    return ++script->calls % script->stall_period == 0;
}

static ssize_t script_read(struct stream *stream, void *bytes, size_t size)
{
    struct script *script = CONTAINER_OF(stream, struct script, stream);
    size_t count = MIN(MIN(size, script->piece_size), script->input.size);

    if (stalls(script))
        return -EAGAIN;
    memcpy(bytes, script->input.data, count);
    script->input = slice_after(script->input, count);
    return (ssize_t)count;
}

static ssize_t script_write(struct stream *stream, UNUSED const void *bytes, size_t size)
{
    struct script *script = CONTAINER_OF(stream, struct script, stream);
    return stalls(script) ? -EAGAIN : (ssize_t)MIN(size, script->piece_size);
}

static void script_close(struct stream *stream)
{
    CONTAINER_OF(stream, struct script, stream)->is_closed = true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct stream_ops ops = { script_read, script_write, script_close };

    if (size < 2)
        return 0;

    struct script script = {
        .stream = { &ops, -1 },
        .input = { (const char *)data + 2, size - 2 },
        .piece_size = (size_t)data[0] * data[0] + 1,
        .stall_period = data[1] + 3U,
    };
    struct websocket *socket = websocket_new(&script.stream);
    struct websocket_message message;
    size_t received = 0;
    int result;

    while ((result = websocket_receive(socket, &message)) == 0 || result == -EAGAIN) {
        if (result == 0) {
            received += message.bytes.size;
            REQUIRE(received < size);
            REQUIRE(!message.is_text || utf8_is_valid(message.bytes));
            websocket_send(socket, message);
        }
        websocket_flush(socket);
    }
    REQUIRE(result == -ESHUTDOWN || result == -EPIPE);
    websocket_close(socket, WEBSOCKET_NORMAL, "done", DEADLINE_NOW);
    REQUIRE(script.is_closed);
    return 0;
}
