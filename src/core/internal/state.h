/* What the core is made of. Nothing in this directory is for the fronts.
 *
 *     registry   the sandboxes that this server knows, and why recent ones ended
 *     ledger     each tenant's use of sandboxes, calls and buffers
 *     call       one operation with a guest, on a connection that is kept for the next
 *     start      from a backend's new sandbox to a claimed guest
 *     pool       warm sandboxes        janitor   deadlines, leases and what others left
 *
 * A backend's visitors take our locks, so none of them but `admission` and `changing` may be held
 * across a call to the backend. The registry's lock comes before the ledger's. */
#pragma once

#include "core/caller.h"
#include "core/core.h"

#include <stdatomic.h>

struct core {
    struct core_parts parts;
    struct core_settings settings; /* Fitted to the machine. Its lists are borrowed. */
    struct backend *backend;
    struct egress *egress;
    struct registry *registry;
    struct ledger *ledger;
    struct crew *chores;  /* These wait for the backend alone. */
    struct crew *errands; /* These wait for guests. */
    struct pool *pool;
    struct janitor *janitor;
    struct bell stop; /* Rung for good when a drain runs out of time. */
};

/* What is kept of a caller. */
struct party {
    struct core *core;
    struct account *account; /* NULL for the core's own errands. */
    int64_t max_calls;
    struct cancel cancel;
};

struct sandbox {
    struct party party;
    struct instance *instance;
    struct record record;
};

const struct tenant *caller_tenant(const struct caller *caller);
struct party party_of(const struct caller *caller);

/* Waits for events on `fd`, which may be -1. Gives 0, -ETIMEDOUT or -ECANCELED. */
int party_wait(const struct party *party, int fd, short events, struct deadline until);
bool party_has_left(const struct party *party);

/* Supplies the values that depend on the machine, and brings defaults under their ceilings. */
int settings_fit(struct core_settings *settings, const struct backend *backend, struct error *err);

/* Rounded up, so that nothing positive becomes the 0 that means "none". */
int64_t seconds_to_ms(double seconds);

/* When a guest that owes an answer within `ms` is given up. */
struct deadline guest_deadline(const struct core *core, int64_t ms);
