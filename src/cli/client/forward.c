#include "base/alloc.h"
#include "base/io.h"
#include "base/text.h"
#include "cli/client/commands.h"
#include "cli/client/relay.h"
#include "support/thread.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define MAX_PORTS 64
#define ACCEPT_PAUSE_MS 100

struct listener {
    int fd;
    int64_t local_port;
    int64_t port;
};

struct forwarder {
    struct remote remote;
    struct listener listeners[MAX_PORTS];
    size_t count;

    pthread_mutex_t lock;
    pthread_cond_t connection_ended;
    size_t connections;
};

struct connection {
    struct forwarder *forwarder;
    int fd;
    int64_t port;
};

DEFINE_SCOPED(struct addrinfo *, freeaddrinfo)

static const struct command_option options[] = {
    { "address", 0, "ADDRESS", "listen here (default: 127.0.0.1); whoever can connect gets in" },
    { "json", 0, NULL, "print each port as a line of JSON" },
    { 0 },
};

static int parse_ports(const char *text, struct listener *listener, struct error *err)
{
    const char *colon = strchr(text, ':');
    scoped_free char *local = colon ? xmemdup(text, (size_t)(colon - text)) : xstrdup(text);
    if (text_to_integer(colon ? colon + 1 : text, &listener->port) < 0 ||
        text_to_integer(*local ? local : "0", &listener->local_port) < 0 || listener->port < 1 ||
        listener->port > UINT16_MAX || listener->local_port < 0 ||
        listener->local_port > UINT16_MAX)
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "%s is not PORT or LOCAL:PORT, with ports from 1 to 65535", text);
    return 0;
}

static int listen_on(const char *address, struct listener *listener, struct error *err)
{
    char port[16];
    snprintf(port, sizeof port, "%d", (int)listener->local_port);
    scoped(freeaddrinfo) struct addrinfo *found = NULL;
    int failure =
        getaddrinfo(address, port, &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &found);
    if (failure)
        return error_fail(err, ERROR_INVALID_REQUEST, "%s: %s", address, gai_strerror(failure));

    union {
        struct sockaddr_in6 v6;
        struct sockaddr_in v4;
    } bound = { 0 };
    socklen_t size = sizeof bound;
    int fd = listener->fd = io_socket(found->ai_family, SOCK_STREAM);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, found->ai_addr, found->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &size) < 0)
        return error_set(err, errno, "listen on %s port %s", address, port);

    listener->local_port =
        ntohs(found->ai_family == AF_INET6 ? bound.v6.sin6_port : bound.v4.sin_port);
    return io_set_nonblocking(fd);
}

static void announce(const struct listener *listener, const char *address, const char *id,
                     bool as_json)
{
    int local_port = (int)listener->local_port, port = (int)listener->port;
    if (as_json) {
        scoped_json json_t *line = json_pack("{s:s, s:s, s:i, s:i}", "sandbox_id", id, "address",
                                             address, "local_port", local_port, "port", port);
        print_json_line(line);
        return;
    }
    printf(strchr(address, ':') ? "Forwarding [%s]:%d to port %d of %s\n"
                                : "Forwarding %s:%d to port %d of %s\n",
           address, local_port, port, id);
    fflush(stdout);
}

static void carry(const struct connection *connection)
{
    scoped_free char *route = xformat("/ports/%d", (int)connection->port);
    scoped_relay struct relay relay = { connection->fd, connection->fd, slice_of("") };
    struct error err;
    if (relay_open(&relay, &connection->forwarder->remote, route, &err) < 0)
        fprintf(stderr, "sandboxed: %s\n", err.message);
    else
        relay_run(&relay, -1);

    /* A reset, so that what was cut short does not look complete. */
    if (!relay.output_ended)
        setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
                   sizeof(struct linger));
}

static void *serve_connection(void *context)
{
    scoped_free struct connection *connection = context;
    carry(connection);
    fd_close(&connection->fd);

    struct forwarder *forwarder = connection->forwarder;
    LOCK_SCOPE(&forwarder->lock);
    forwarder->connections--;
    pthread_cond_signal(&forwarder->connection_ended);
    return NULL;
}

static int accept_connection(struct forwarder *forwarder, const struct listener *listener)
{
    scoped_fd int fd = accept(listener->fd, NULL, NULL);
    if (fd < 0)
        return error_negated(errno);
    io_set_nonblocking(fd);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));

    scoped_free struct connection *connection = NEW(struct connection);
    *connection = (struct connection){ forwarder, fd, listener->port };
    pthread_t thread;
    LOCK_SCOPE(&forwarder->lock);
    TRY(thread_start(&thread, serve_connection, connection, NULL));
    pthread_detach(thread);
    forwarder->connections++;
    connection = NULL;
    fd = -1;
    return 0;
}

static void serve(struct forwarder *forwarder)
{
    struct pollfd fds[1 + MAX_PORTS] = { { remote_interrupt_fd(), POLLIN } };
    for (size_t i = 0; i < forwarder->count; i++)
        fds[1 + i] = (struct pollfd){ forwarder->listeners[i].fd, POLLIN };

    while (!remote_interrupted()) {
        io_poll(fds, 1 + forwarder->count, DEADLINE_NEVER);
        for (size_t i = 0; i < forwarder->count; i++) {
            /* Out of descriptors, say: the connection waits, and trying again at once would spin.
             */
            if (fds[1 + i].revents && accept_connection(forwarder, &forwarder->listeners[i]) < 0)
                io_wait(remote_interrupt_fd(), POLLIN, deadline_in_ms(ACCEPT_PAUSE_MS));
        }
    }
}

static void forwarder_close(struct forwarder *forwarder)
{
    for (size_t i = 0; i < forwarder->count; i++)
        fd_close(&forwarder->listeners[i].fd);

    pthread_mutex_lock(&forwarder->lock);
    while (forwarder->connections > 0)
        pthread_cond_wait(&forwarder->connection_ended, &forwarder->lock);
    pthread_mutex_unlock(&forwarder->lock);
    remote_close(&forwarder->remote);
}

static int forward(const struct arguments *arguments, struct error *err)
{
    scoped_value(forwarder_close) struct forwarder forwarder = {
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .connection_ended = PTHREAD_COND_INITIALIZER,
    };
    const char *address = argument_text(arguments, "address");
    address = address ? address : "127.0.0.1";
    for (size_t i = 1; i < arguments->operands.count; i++) {
        struct listener *listener = &forwarder.listeners[forwarder.count++];
        listener->fd = -1;
        TRY(parse_ports(arguments->operands.items[i], listener, err));
        TRY(listen_on(address, listener, err));
    }
    TRY(remote_open(&forwarder.remote, arguments, err));
    TRY(remote_attach(&forwarder.remote, arguments->operands.items[0], err));

    for (size_t i = 0; i < forwarder.count; i++)
        announce(&forwarder.listeners[i], address, sandboxed_get_info(forwarder.remote.sandbox)->id,
                 argument_given(arguments, "json"));
    serve(&forwarder);
    return 0;
}

const struct command forward_command = {
    .name = "forward",
    .operands = "SANDBOX [LOCAL:]PORT...",
    .summary = "reach a sandbox's ports from this machine",
    .details =
        "It listens on LOCAL, by default the same as PORT, until Ctrl-C. A LOCAL of 0, or an\n"
        "empty one, picks a free port.\n",
    .options = { options, remote_options },
    .min_operands = 2,
    .max_operands = 1 + MAX_PORTS,
    .run = forward,
};
