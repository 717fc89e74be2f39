/* The sandbox's life: its claim, its deadlines and its end. None of it depends on a server. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

struct life_options {
    const char *state_file, *farewell_file; /* Either may be NULL. */
    int64_t unclaimed_ms, lease_ms;         /* 0 for none. */
};

void life_begin(const struct life_options *options);

/* Restarts the idle clock, and changes the number of operations that keep it from running. */
void life_count_use(int change);

/* Fails once the sandbox is ending, when nothing more may start. */
int life_check(struct error *err);

/* Exits with 0, and leaves word of why. */
_Noreturn void life_end(const char *reason);
