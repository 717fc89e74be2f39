#pragma once

#include "client.h"

struct sandboxed_sandbox {
    sandboxed_client *client;
    sandboxed_info *info;
    char *path; /* Its route. */
};
