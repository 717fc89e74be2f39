/* The server's end of a WebSocket, framed by wslay. A socket belongs to one thread.
 *
 * Only websocket_close waits. The owner's loop receives until -EAGAIN, sends while the socket is
 * not congested, calls websocket_flush, and polls websocket_events until websocket_next_ping. */
#pragma once

#include "base/buffer.h"
#include "base/stream.h"

#include <poll.h>

#define WEBSOCKET_MAX_MESSAGE_SIZE ((size_t)1 << 20)
#define WEBSOCKET_NORMAL 1000
#define WEBSOCKET_BAD_MESSAGE 1008
#define WEBSOCKET_FAILED 1011

struct websocket_message {
    bool is_text;
    struct slice bytes;
};

struct websocket;

/* Takes over a stream on which the handshake is done. */
struct websocket *websocket_new(struct stream *stream);

/* Lends the next message until the next call. Gives 0, -EAGAIN, -ESHUTDOWN once a close frame has
 * come or a breach of the protocol calls for one, or -EPIPE for a connection that was cut. */
int websocket_receive(struct websocket *socket, struct websocket_message *out);

/* Queues a copy. Gives 0 or -EPIPE. */
int websocket_send(struct websocket *socket, struct websocket_message message);

/* Writes what the stream will take, and a ping when one is due. Gives 0 or -EPIPE. */
int websocket_flush(struct websocket *socket);
bool websocket_is_congested(const struct websocket *socket);

struct pollfd websocket_events(const struct websocket *socket, bool wants_messages);
struct deadline websocket_next_ping(const struct websocket *socket);

/* Sends what is queued and a close frame, giving up at the deadline, and frees the socket. */
void websocket_close(struct websocket *socket, int code, const char *reason, struct deadline until);
