/* The listening socket. Private to src/http. */
#pragma once

#include "http/server.h"

struct listener {
    int fd;
    char *url;
    char *socket_path; /* To remove at the end, or NULL. */
};

int listener_open(struct listener *listener, const struct http_options *options, struct error *err);
void listener_close(struct listener *listener);
