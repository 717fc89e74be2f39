/* The seam between the core and the places where sandboxes run.
 *
 * A backend makes, stores, dials and destroys sandboxes. It never knows what a command or a file
 * is. Any thread may call it, every wait is bounded, and a failure says its cause and its fix. */
#pragma once

#include "backend/record.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/stream.h"

enum ending_cause {
    ENDING_NONE,          /* It is still running. */
    ENDING_OUT_OF_MEMORY, /* The guest was killed at the memory limit, and may be back. */
    ENDING_EXPIRED,       /* The guest left by itself, at its lifetime or idle timeout. */
    ENDING_LOST,
};

struct ending {
    enum ending_cause cause;
    char reason[256]; /* "the pod was evicted: …" */
};

/* The record is borrowed, and the backend may be locked: copy, and do not call back into it. */
typedef void record_visitor(const struct record *record, void *context);

struct backend {
    const struct backend_ops *ops;
    const char *name;
    const char *default_namespace;
    bool has_images;  /* Takes `image` and `root`. */
    bool is_shared;   /* Other servers serve these sandboxes too, and they outlive us. */
    bool needs_lease; /* They could outlive us and should not: the core holds them on one. */
    struct enforced enforced; /* What a sandbox can expect; its record has the last word. */
    struct slice signing_key; /* The same on every replica, for signing tokens. */
};

struct backend_ops {
    /* Begins a sandbox, and fills in the backend's part of the record. With an empty id it is a
     * warm one, which only `list_warm` shows and `claim` can take once it has been offered. */
    int (*create)(struct backend *backend, struct record *record, struct error *err);

    /* Waits until it can be dialled, and updates the record. -ETIMEDOUT means "still starting";
     * any other failure is final. */
    int (*await)(struct backend *backend, struct record *record, struct deadline until,
                 struct error *err);

    /* Makes a warm sandbox available to `claim`, once the core has prepared it. */
    int (*offer)(struct backend *backend, const struct record *warm, struct error *err);

    /* Gives the record to an offered sandbox of its shape, which no one else can then get.
     * -ENOENT means that there is none. */
    int (*claim)(struct backend *backend, struct record *record, struct error *err);

    /* Stores new deadlines. */
    int (*update)(struct backend *backend, const struct record *record, struct error *err);

    /* `fresh` reads the store itself, where otherwise a cache that holds all of this server's own
     * writes will do. -ENOENT only once the store has said so. */
    int (*find)(struct backend *backend, const char *id, bool fresh, struct record *out,
                struct error *err);

    /* Visit the claimed sandboxes that have not ended, and the warm ones. */
    int (*list)(struct backend *backend, bool fresh, record_visitor *visit, void *context,
                struct error *err);
    void (*list_warm)(struct backend *backend, record_visitor *visit, void *context);

    /* Opens a new connection to the guest, ready for the protocol's first exchange. The core keeps
     * connections for reuse. */
    int (*dial)(struct backend *backend, const struct record *record, struct deadline until,
                struct stream **out, struct error *err);

    /* After a cut connection: waits briefly to learn what happened. */
    struct ending (*explain)(struct backend *backend, const struct record *record);

    /* From its return the sandbox cannot be found; the teardown may follow. Of a warm sandbox
     * that someone has claimed meanwhile, it does nothing. */
    int (*destroy)(struct backend *backend, const struct record *record, struct error *err);

    /* Whether it could make a sandbox now. */
    int (*check)(struct backend *backend, struct error *err);

    /* Whether its sandboxes can run a language, and if not what to install. May be NULL. */
    int (*check_language)(struct backend *backend, const char *language, struct error *err);

    /* Lowers limits to those that a sandbox would really get. May be NULL. */
    void (*fit_limits)(struct backend *backend, struct limits *limits);

    /* Ends the sandboxes that cannot outlive this server, and frees the backend. */
    void (*close)(struct backend *backend);
};
