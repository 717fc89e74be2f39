/* The local backend's sandboxes, in memory. Any thread may call. */
#pragma once

#include "backend/backend.h"
#include "launcher/protocol.h"

struct table {
    struct backend backend;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t last_serial;
    struct box *boxes, *claimed, *warm;
};

void table_init(struct table *table);
void table_clear(struct table *table);

/* Gives the record its handle, and returns its serial. A sandbox is entered before it starts, so
 * that no obituary can miss it. */
uint64_t table_enter(struct table *table, struct record *record);

/* Takes the door, unless the sandbox has ended meanwhile. */
int table_set_running(struct table *table, struct record *record, int *door, struct error *err);

/* A copy, since a guest that does not answer its door must not hold up the table. */
int table_copy_door(struct table *table, const struct record *record, struct error *err);

/* Gives the serial of the sandbox that it took out, or 0. */
uint64_t table_withdraw(struct table *table, const struct record *record);

/* A launcher_listener, whose context is the table. */
void table_on_obituary(const struct obituary *obituary, void *context);

/* The backend's operations that need nothing else. */
int table_await(struct backend *backend, struct record *record, struct deadline until,
                struct error *err);
int table_offer(struct backend *backend, const struct record *warm, struct error *err);
int table_claim(struct backend *backend, struct record *record, struct error *err);
int table_update(struct backend *backend, const struct record *record, struct error *err);
int table_find(struct backend *backend, const char *id, bool fresh, struct record *out,
               struct error *err);
int table_list(struct backend *backend, bool fresh, record_visitor *visit, void *context,
               struct error *err);
void table_list_warm(struct backend *backend, record_visitor *visit, void *context);
struct ending table_explain(struct backend *backend, const struct record *record);
