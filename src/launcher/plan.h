/* Reads the server's plan. */
#pragma once

#include "base/buffer.h"
#include "launcher/protocol.h"

struct step {
    enum step_kind kind;
    uint32_t modified_s;
    const char *path;
    struct slice data; /* Followed by a NUL. */
};

struct plan {
    struct plan_header header;
    struct step *steps;
    size_t count;
    struct slice launcher_filter;
    struct slice sandbox_filter;
};

/* The plan stays mapped, so that its pages are shared and a fork does not copy them. */
int plan_load(struct plan *plan, int fd, struct error *err);
