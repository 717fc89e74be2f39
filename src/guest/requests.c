#include "guest/requests.h"

#include "guest/life.h"

static const struct route {
    request_handler *serve;
    enum message_type type;
    bool is_use; /* It restarts the idle clock. */
} routes[] = {
    { serve_hello, MESSAGE_HELLO, false },
    { serve_claim, MESSAGE_CLAIM, false },
    { serve_renew, MESSAGE_RENEW, false },
    { serve_shutdown, MESSAGE_SHUTDOWN, false },
    { serve_accept, MESSAGE_ACCEPT, false },
    { serve_parts, MESSAGE_PREPARE, false },
    { serve_parts, MESSAGE_PART_FILE, true },
    { serve_parts, MESSAGE_PART_SOURCE, true },
    { serve_parts, MESSAGE_PART_CELL, true },
    { serve_parts, MESSAGE_PART_STDIN, true },
    { serve_parts, MESSAGE_EXECUTE, true },
    { serve_attach, MESSAGE_ATTACH, true },
    { serve_wait, MESSAGE_WAIT, true },
    { serve_input, MESSAGE_INPUT, true },
    { serve_signal, MESSAGE_SIGNAL, true },
    { serve_resize, MESSAGE_RESIZE, true },
    { serve_list_processes, MESSAGE_LIST_PROCESSES, true },
    { serve_list_sessions, MESSAGE_LIST_SESSIONS, true },
    { serve_end_session, MESSAGE_END_SESSION, true },
    { serve_write, MESSAGE_WRITE, true },
    { serve_read, MESSAGE_READ, true },
    { serve_stat, MESSAGE_STAT, true },
    { serve_list, MESSAGE_LIST, true },
    { serve_make_directory, MESSAGE_MAKE_DIRECTORY, true },
    { serve_move, MESSAGE_MOVE, true },
    { serve_remove, MESSAGE_REMOVE, true },
    { serve_unpack, MESSAGE_UNPACK, true },
    { serve_watch, MESSAGE_WATCH, true },
    { serve_poll_watcher, MESSAGE_POLL_WATCHER, true },
    { serve_end_watcher, MESSAGE_END_WATCHER, true },
    { serve_connect, MESSAGE_CONNECT, true },
};

int request_serve(struct connection *connection, const struct message *request, struct error *err)
{
    for (const struct route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (route->type != request->type)
            continue;
        if (route->is_use)
            life_count_use(0);
        return route->serve(connection, request, err);
    }

    /* Whatever follows it would make no sense either. */
    connection_close_after(connection);
    return error_fail(err, ERROR_INVALID_REQUEST,
                      "this sandbox was started by an older version, which lacks operation %d: "
                      "create a new sandbox",
                      (int)request->type);
}
