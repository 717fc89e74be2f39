/* Carries bytes both ways between local descriptors and a WebSocket into a sandbox. */
#pragma once

#include "cli/client/remote.h"
#include "support/websocket_client.h"

struct relay {
    int input; /* Borrowed, as is `output`. -1 once it has ended. */
    int output;
    struct slice end_of_input; /* The message that says so. */

    struct websocket_client *socket;
    struct slice unwritten;
    bool output_ended; /* By an empty message, which is how a port says so. */
    json_t *last_text; /* The latest text message. */
};

#define scoped_relay scoped_value(relay_close)

/* `route` follows that of the remote's sandbox. Threads may share the remote for this. */
int relay_open(struct relay *relay, const struct remote *remote, const char *route,
               struct error *err);

/* Gives 0 once the server has closed the socket, -EINTR when the command is interrupted or
 * `wake_fd` (or -1) is readable, or another negative errno. */
int relay_run(struct relay *relay, int wake_fd);
void relay_close(struct relay *relay);
