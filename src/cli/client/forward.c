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

struct connection {
    const struct remote *remote;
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

static void set_reset_on_close(int fd, bool resets)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = resets },
               sizeof(struct linger));
}

static void *carry(void *context)
{
    scoped_free struct connection *connection = context;
    scoped_fd int fd = connection->fd;
    io_set_nonblocking(fd);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));

    /* So that what is cut short, even by this process's death, does not look complete. */
    set_reset_on_close(fd, true);

    scoped_free char *route = xformat("/ports/%d", (int)connection->port);
    scoped_relay struct relay relay = { fd, fd, slice_of("") };
    struct error err;
    if (relay_open(&relay, connection->remote, route, &err) < 0)
        fprintf(stderr, "sandboxed: %s\n", err.message);
    else
        relay_run(&relay, -1);
    set_reset_on_close(fd, !relay.output_ended);
    return NULL;
}

static int accept_connection(const struct remote *remote, const struct listener *listener)
{
    int fd = accept(listener->fd, NULL, NULL);
    if (fd < 0)
        return error_negated(errno);

    struct connection *connection = NEW(struct connection);
    *connection = (struct connection){ remote, fd, listener->port };
    pthread_t thread;
    int result = thread_start(&thread, carry, connection, NULL);
    if (result == 0)
        return pthread_detach(thread);
    fd_close(&fd);
    free(connection);
    return result;
}

/* Until a signal ends the process. */
static _Noreturn void serve(const struct remote *remote, const struct listener *listeners,
                            size_t count)
{
    struct pollfd fds[MAX_PORTS];
    for (size_t i = 0; i < count; i++)
        fds[i] = (struct pollfd){ listeners[i].fd, POLLIN };

    for (;;) {
        io_poll(fds, count, DEADLINE_NEVER);
        for (size_t i = 0; i < count; i++) {
            /* When descriptors have run out, trying again at once would spin. */
            if (fds[i].revents && accept_connection(remote, &listeners[i]) < 0)
                poll(NULL, 0, ACCEPT_PAUSE_MS);
        }
    }
}

static int forward(const struct arguments *arguments, struct error *err)
{
    const char *address = argument_text(arguments, "address");
    address = address ? address : "127.0.0.1";
    struct listener listeners[MAX_PORTS];
    size_t count = arguments->operands.count - 1;
    for (size_t i = 0; i < count; i++) {
        TRY(parse_ports(arguments->operands.items[1 + i], &listeners[i], err));
        TRY(listen_on(address, &listeners[i], err));
    }

    scoped_remote struct remote remote = { 0 };
    TRY(remote_open(&remote, arguments, err));
    TRY(remote_attach(&remote, arguments->operands.items[0], err));
    for (size_t i = 0; i < count; i++)
        announce(&listeners[i], address, sandboxed_get_info(remote.sandbox)->id,
                 argument_given(arguments, "json"));
    serve(&remote, listeners, count);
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
