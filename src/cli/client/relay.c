#include "cli/client/relay.h"

#include "base/alloc.h"
#include "base/io.h"
#include "sdk/c/src/sandbox.h"

#include <sys/socket.h>
#include <unistd.h>

#define OPEN_TIMEOUT_MS (2 * 60 * 1000)
#define MAX_REFUSAL_SIZE 65536

int relay_open(struct relay *relay, const struct remote *remote, const char *route,
               struct error *err)
{
    const sandboxed_client *client = remote->client;
    scoped_free char *path = xformat("%s%s", remote->sandbox->path, route);
    scoped_free char *url = xformat("%s%s", client->base, path);
    scoped_strings struct strings headers = { 0 };
    if (client->authorization)
        strings_add(&headers, client->authorization);

    struct websocket_refusal refusal = { .body = BUFFER(MAX_REFUSAL_SIZE) };
    int result =
        websocket_client_open(sdk_handle_new(client, path), url, &headers,
                              deadline_in_ms(OPEN_TIMEOUT_MS), &relay->socket, &refusal, err);
    if (refusal.status) {
        struct remote refused = { 0 };
        sdk_record_refusal(&refused.failure, (int)refusal.status, buffer_slice(&refusal.body));
        remote_explain(&refused, err);
    }
    buffer_clear(&refusal.body);
    return result;
}

/* These two give 1 where there may be more to do at once, and 0 at the end. */

static int receive(struct relay *relay)
{
    struct slice message;
    bool is_text;
    int result = websocket_client_receive(relay->socket, &message, &is_text);
    if (result <= 0)
        return result;

    if (is_text) {
        json_decref(MOVE(relay->last_text));
        json_parse(message, &relay->last_text, NULL);
    } else if (message.size == 0) {
        relay->output_ended = true;
        shutdown(relay->output, SHUT_WR);
    } else {
        relay->unwritten = message;
    }
    return 1;
}

static int deliver(struct relay *relay)
{
    ssize_t count = write(relay->output, relay->unwritten.data, relay->unwritten.size);
    if (count < 0)
        return errno == EINTR ? -EAGAIN : error_negated(errno);
    relay->unwritten = slice_after(relay->unwritten, (size_t)count);
    return 1;
}

static int send_input(struct relay *relay)
{
    char bytes[65536];
    ssize_t count = read(relay->input, bytes, sizeof bytes);
    if (count < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : error_negated(errno);

    /* Once the server has closed, it takes no more input, but its last words are yet to be read. */
    struct slice message = count > 0 ? (struct slice){ bytes, (size_t)count } : relay->end_of_input;
    if (websocket_client_queue(relay->socket, message, false) < 0 || count == 0)
        relay->input = -1;
    return 0;
}

int relay_run(struct relay *relay, int wake_fd)
{
    for (;;) {
        int inbound = relay->unwritten.size > 0 ? deliver(relay) : receive(relay);
        if (inbound <= 0 && inbound != -EAGAIN)
            return inbound;

        /* After a failure to send there may still be something to receive. */
        int outbound = websocket_client_flush(relay->socket);
        bool delivering = relay->unwritten.size > 0;
        short events = (short)((delivering ? 0 : POLLIN) | (outbound == -EAGAIN ? POLLOUT : 0));
        struct pollfd fds[] = {
            { remote_interrupt_fd(), POLLIN },
            { wake_fd, POLLIN },
            { outbound == 0 ? relay->input : -1, POLLIN },
            { delivering ? relay->output : -1, POLLOUT },
            { events ? websocket_client_fd(relay->socket) : -1, events },
        };
        io_poll(fds, COUNT_OF(fds), inbound > 0 ? DEADLINE_NOW : DEADLINE_NEVER);
        if (fds[0].revents || fds[1].revents)
            return -EINTR;
        if (fds[2].revents)
            TRY(send_input(relay));
    }
}

void relay_close(struct relay *relay)
{
    if (relay->socket)
        websocket_client_close(MOVE(relay->socket));
    json_decref(MOVE(relay->last_text));
}
