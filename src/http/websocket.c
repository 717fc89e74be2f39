#include "http/websocket.h"

#include "base/alloc.h"
#include "base/io.h"
#include "base/text.h"

#include <string.h>
#include <wslay/wslay.h>

#define PING_INTERVAL_MS 20000
#define CONGESTION_SIZE ((size_t)64 << 10)
#define MAX_QUEUED_MESSAGES 1024
#define MAX_REASON_SIZE 123
#define MAX_FRAGMENTS 4096

/* What precedes each message in the inbox. */
struct envelope {
    size_t size;
    bool is_text;
};

struct websocket {
    struct stream *stream;
    wslay_event_context_ptr framer;
    bool is_cut;
    struct deadline next_ping;

    /* One read can complete several messages, and the framer delivers them all at once. */
    struct buffer inbox;
    size_t inbox_taken;
    bool may_read; /* One read for each call of the framer, which bounds the inbox. */
    bool is_drained;
    size_t fragments; /* Of the message that is arriving. */
};

static ssize_t to_framer(struct websocket *socket, ssize_t count)
{
    if (count > 0)
        return count;
    if (count != -EAGAIN)
        socket->is_cut = true;
    wslay_event_set_error(socket->framer, WSLAY_ERR_WOULDBLOCK);
    return -1;
}

static ssize_t on_read(UNUSED wslay_event_context_ptr framer, uint8_t *bytes, size_t size,
                       UNUSED int flags, void *context)
{
    struct websocket *socket = context;

    if (!EXCHANGE(socket->may_read, false))
        return to_framer(socket, -EAGAIN);
    ssize_t count = socket->stream->ops->read(socket->stream, bytes, size);
    socket->is_drained = count <= 0;
    return to_framer(socket, count);
}

static ssize_t on_write(UNUSED wslay_event_context_ptr framer, const uint8_t *bytes, size_t size,
                        UNUSED int flags, void *context)
{
    struct websocket *socket = context;
    return to_framer(socket, socket->stream->ops->write(socket->stream, bytes, size));
}

/* The framer keeps each fragment apart, so tiny ones would take a hundred times their size. */
static void on_frame(wslay_event_context_ptr framer,
                     const struct wslay_event_on_frame_recv_start_arg *frame, void *context)
{
    struct websocket *socket = context;

    if (wslay_is_ctrl_frame(frame->opcode))
        return;
    socket->fragments = frame->fin ? 0 : socket->fragments + 1;
    if (socket->fragments < MAX_FRAGMENTS)
        return;
    wslay_event_queue_close(framer, WSLAY_CODE_MESSAGE_TOO_BIG, NULL, 0);
    wslay_event_shutdown_read(framer);
}

static void on_message(UNUSED wslay_event_context_ptr framer,
                       const struct wslay_event_on_msg_recv_arg *message, void *context)
{
    struct websocket *socket = context;

    if (wslay_is_ctrl_frame(message->opcode))
        return;

    struct envelope envelope = { message->msg_length, message->opcode == WSLAY_TEXT_FRAME };
    buffer_append(&socket->inbox, &envelope, sizeof envelope);
    if (envelope.size > 0)
        buffer_append(&socket->inbox, message->msg, envelope.size);
}

struct websocket *websocket_new(struct stream *stream)
{
    static const struct wslay_event_callbacks callbacks = {
        .recv_callback = on_read,
        .send_callback = on_write,
        .on_frame_recv_start_callback = on_frame,
        .on_msg_recv_callback = on_message,
    };
    struct websocket *socket = NEW(struct websocket);

    socket->stream = stream;
    socket->inbox = BUFFER(2 * WEBSOCKET_MAX_MESSAGE_SIZE);
    socket->next_ping = deadline_in_ms(PING_INTERVAL_MS);
    if (wslay_event_context_server_init(&socket->framer, &callbacks, socket) != 0)
        abort(); /* Out of memory, as in base/alloc.h. */
    wslay_event_config_set_max_recv_msg_length(socket->framer, WEBSOCKET_MAX_MESSAGE_SIZE);
    return socket;
}

/* Each ping queues a pong, so a peer that sends them and reads nothing is not read from either. */
static bool owes_too_much(const struct websocket *socket)
{
    return wslay_event_get_queued_msg_count(socket->framer) > 2 * MAX_QUEUED_MESSAGES;
}

static int fill_inbox(struct websocket *socket)
{
    buffer_consume(&socket->inbox, EXCHANGE(socket->inbox_taken, 0));
    socket->is_drained = false;

    while (socket->inbox.size == 0) {
        if (!wslay_event_want_read(socket->framer))
            return -ESHUTDOWN;
        if (socket->is_cut)
            return -EPIPE;
        if (socket->is_drained || owes_too_much(socket))
            return -EAGAIN;
        socket->may_read = true;
        if (wslay_event_recv(socket->framer) != 0 || socket->inbox.failure) {
            socket->is_cut = true;
            buffer_clear(&socket->inbox);
        }
    }
    return 0;
}

int websocket_receive(struct websocket *socket, struct websocket_message *out)
{
    struct envelope envelope;

    if (socket->inbox_taken == socket->inbox.size)
        TRY(fill_inbox(socket));

    const char *next = socket->inbox.data + socket->inbox_taken;
    memcpy(&envelope, next, sizeof envelope);
    socket->inbox_taken += sizeof envelope + envelope.size;
    *out =
        (struct websocket_message){ envelope.is_text, { next + sizeof envelope, envelope.size } };
    return 0;
}

static int enqueue(struct websocket *socket, uint8_t opcode, struct slice bytes)
{
    const struct wslay_event_msg message = { opcode, (const uint8_t *)bytes.data, bytes.size };

    socket->next_ping = deadline_in_ms(PING_INTERVAL_MS);
    return socket->is_cut || wslay_event_queue_msg(socket->framer, &message) != 0 ? -EPIPE : 0;
}

int websocket_send(struct websocket *socket, struct websocket_message message)
{
    return enqueue(socket, message.is_text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME, message.bytes);
}

int websocket_flush(struct websocket *socket)
{
    if (deadline_passed(socket->next_ping)) {
        socket->next_ping = deadline_in_ms(PING_INTERVAL_MS);
        if (!wslay_event_want_write(socket->framer))
            enqueue(socket, WSLAY_PING, slice_of(""));
    }
    if (wslay_event_send(socket->framer) != 0)
        socket->is_cut = true;
    return socket->is_cut ? -EPIPE : 0;
}

bool websocket_is_congested(const struct websocket *socket)
{
    return wslay_event_get_queued_msg_length(socket->framer) >= CONGESTION_SIZE ||
           wslay_event_get_queued_msg_count(socket->framer) >= MAX_QUEUED_MESSAGES;
}

struct pollfd websocket_events(const struct websocket *socket, bool wants_messages)
{
    struct pollfd events = { .fd = socket->stream->fd };

    if (wants_messages && !owes_too_much(socket))
        events.events |= POLLIN;
    if (wslay_event_want_write(socket->framer))
        events.events |= POLLOUT;
    return events;
}

struct deadline websocket_next_ping(const struct websocket *socket)
{
    return socket->next_ping;
}

static void flush_all(struct websocket *socket, struct deadline until)
{
    while (websocket_flush(socket) == 0 && wslay_event_want_write(socket->framer) &&
           io_wait(socket->stream->fd, POLLOUT, until) >= 0)
        continue;
}

void websocket_close(struct websocket *socket, int code, const char *reason, struct deadline until)
{
    struct slice text = slice_of(reason);

    text.size = MIN(text.size, MAX_REASON_SIZE);
    text.size -= utf8_incomplete_tail(text);

    /* A close frame would overtake the messages that are still queued. */
    flush_all(socket, until);
    wslay_event_queue_close(socket->framer, (uint16_t)code, (const uint8_t *)text.data, text.size);
    flush_all(socket, until);

    wslay_event_context_free(socket->framer);
    stream_close(socket->stream);
    buffer_clear(&socket->inbox);
    free(socket);
}
