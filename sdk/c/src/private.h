/* A server of this process's own. It watches a pipe, so it ends however its parent does. */
#pragma once

#include "sandboxed.h"

#include <sys/types.h>

struct private_server {
    pid_t pid;
    pid_t parent;
    int lifeline;
    char *url;
};

int sdk_private_start(struct private_server **out, sandboxed_error *error);

/* Returns once the server and its sandboxes are gone. */
void sdk_private_stop(struct private_server *server);
