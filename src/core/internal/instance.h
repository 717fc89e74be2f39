/* This server's side of one sandbox, shared by all who hold it.
 *
 * The backend's record is the truth about a sandbox; an instance has what only this server knows:
 * its connections, when it was last used, and how it ended. */
#pragma once

#include "core/internal/state.h"
#include "wire/link.h"

#include <uthash.h>

enum fate {
    FATE_ALIVE,
    FATE_DESTROYED,
    FATE_FINISHED, /* It was made for one call. */
    FATE_EXPIRED,
    FATE_FAILED_TO_START,
    FATE_OUT_OF_MEMORY,
    FATE_LOST,
};

struct epitaph {
    enum fate fate;
    char reason[512]; /* A clause: "it was destroyed". */
};

#define MAX_SPARE_LINKS 8

struct spare_link {
    struct link *link;
    int64_t since_us; /* When the guest was last heard on it. */
};

struct instance {
    struct core *core;
    atomic_int references;
    struct record record; /* Fixed once `is_stored`, so its status and deadlines grow stale. */
    bool is_adopted;      /* Another server made it. */

    atomic_bool is_stored;     /* The backend has it. */
    atomic_bool is_claimed;    /* Its guest has answered to its id. */
    atomic_bool is_unattended; /* No request waits for its start, so the janitor sees to that. */
    atomic_bool is_under_review, is_being_tended;
    atomic_int users;
    _Atomic int64_t last_used_us, last_leased_us, first_blank_us, torn_down_us;
    _Atomic(struct claim *) claim; /* Whoever takes it delivers it. */

    pthread_mutex_t changing; /* Orders changes to the deadlines. */

    pthread_mutex_t lock; /* For these three. Nothing else is locked while it is held. */
    struct epitaph epitaph;
    struct spare_link spares[MAX_SPARE_LINKS];
    size_t spare_count;

    /* The registry's. */
    UT_hash_handle hh;
    bool is_charged;
    uint64_t last_seen_round;
    struct namesakes *namesakes;
    struct instance *prev, *next;
};

struct instance *instance_new(struct core *core, const struct record *record);
struct instance *instance_ref(struct instance *instance);
void instance_unref(struct instance *instance);
DEFINE_SCOPED(struct instance *, instance_unref)

/* The link is NULL where none is spare. */
struct spare_link instance_take_link(struct instance *instance);
void instance_keep_link(struct instance *instance, struct spare_link spare);

/* Closes links that have been spare since before that time, but for the `keep` newest. */
void instance_close_links(struct instance *instance, size_t keep, int64_t before_us);

struct epitaph instance_epitaph(struct instance *instance);

static inline int fail_as_ended(const char *id, const char *reason, struct error *err)
{
    return error_fail(err, ERROR_SANDBOX_NOT_FOUND,
                      "the sandbox \"%s\" was not found, as %s; create a new one", id, reason);
}

/* ERROR_SANDBOX_NOT_FOUND, with the reason, once it has ended. */
int instance_check_alive(struct instance *instance, struct error *err);

/* From here on it cannot be found. Gives false if it had already ended; otherwise the caller owes
 * it an instance_tear_down. */
bool instance_end(struct instance *instance, enum fate fate, const char *reason);
int instance_tear_down(struct instance *instance, struct error *err);

/* Both, with the second off the caller's path. */
void instance_retire(struct instance *instance, enum fate fate, const char *reason);

/* Retires it for the reason that the backend gives. */
void instance_retire_as(struct instance *instance, const struct ending *ending);

/* Whether a deadline of the fresh `record` has passed. `instance` may be NULL. */
bool is_overdue(const struct record *record, const struct instance *instance);

/* Retires it if the backend's record, which is NULL where there is none, says that it is over. */
void instance_review(struct instance *instance, const struct record *record);

/* Counts a backend's failure, and passes its result on. */
int backend_counted(const char *operation, int result);
