/* A guest for the stand-in backend, on a thread for each connection. It is honest about HELLO,
 * CLAIM, RENEW, PREPARE and SHUTDOWN, enforces nothing, and leaves all else to a script. */
#pragma once

#include "base/io.h"
#include "core/stand_in.h"
#include "wire/link.h"

#include <stdatomic.h>
#include <sys/socket.h>

/* Gives whether the connection goes on. */
typedef bool script(struct link *link, const struct message *request);

static _Atomic(script *) guest_script;
static atomic_int guest_threads, guest_dials, guest_leases;

struct connection {
    struct stand_in *stand_in;
    struct slot *slot;
    struct link *link;
};

static bool say(struct link *link, const struct message *message)
{
    return link_send(link, message, DEADLINE_NEVER, NULL) == 0;
}

static bool say_state(struct connection *connection, const struct message *request)
{
    char id[SANDBOX_ID_SIZE];
    pthread_mutex_lock(&connection->stand_in->lock);
    if (request->type == MESSAGE_CLAIM)
        text_copy(connection->slot->claimed_as, sizeof id, request->id);
    text_copy(id, sizeof id, connection->slot->claimed_as);
    pthread_mutex_unlock(&connection->stand_in->lock);
    guest_leases += request->lease_ms > 0;
    return say(connection->link, MESSAGE(STATE, .version = WIRE_VERSION, .id = *id ? id : NULL));
}

static bool answer(struct connection *connection, const struct message *request)
{
    switch (request->type) {
    case MESSAGE_HELLO:
    case MESSAGE_CLAIM:
    case MESSAGE_RENEW:
        return say_state(connection, request);
    case MESSAGE_PREPARE:
    case MESSAGE_SHUTDOWN:
        return say(connection->link, MESSAGE(OK));
    case MESSAGE_DATA:
    case MESSAGE_END:
    case MESSAGE_PART_SOURCE:
    case MESSAGE_PART_CELL:
        return true;
    default:
        return atomic_load(&guest_script)(connection->link, request);
    }
}

static void *serve(void *argument)
{
    struct connection *connection = argument;
    const struct message *request;
    while (link_receive(connection->link, DEADLINE_NEVER, &request, NULL) == 0 &&
           answer(connection, request))
        continue;
    link_close(connection->link);
    free(connection);
    guest_threads--;
    return NULL;
}

static struct stream *connect_to_script(struct stand_in *stand_in, struct slot *slot)
{
    int ends[2];
    pthread_t thread;
    if (io_socketpair(SOCK_STREAM, ends) < 0)
        abort();
    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){ stand_in, slot, link_open(stream_from_socket(ends[1])) };
    guest_threads++;
    guest_dials++;
    if (thread_start(&thread, serve, connection, NULL) < 0)
        abort();
    pthread_detach(thread);
    return stream_from_socket(ends[0]);
}

/* The bound only tells a hang from an answer. */
#define AWAIT(condition)                                                                           \
    for (struct deadline until_ = deadline_in_ms(120000); !(condition); poll(NULL, 0, 5))          \
        if (deadline_passed(until_))                                                               \
    fail_msg("gave up waiting for %s", #condition)

/* Once every core is closed. That each thread ends shows that no connection was left open. */
#define FINISH(stand_in)                                                                           \
    do {                                                                                           \
        AWAIT(guest_threads == 0);                                                                 \
        stand_in_close(&(stand_in)->backend);                                                      \
    } while (0)
