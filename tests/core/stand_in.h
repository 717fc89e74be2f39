/* A backend that is only a table, for testing the core against guests that misbehave and replicas
 * that disagree. Whoever includes this says what a dial reaches. */
#pragma once

#include "base/alloc.h"
#include "base/text.h"
#include "core/core.h"
#include "core/runtime.h"
#include "core/sandbox.h"
#include "egress/egress.h"

#include <stdio.h>
#include <string.h>

#define MAX_SLOTS 256

struct slot {
    struct record record; /* With an empty handle once it has been destroyed. */
    bool is_offered;
    char claimed_as[SANDBOX_ID_SIZE]; /* The guest's own idea. */
};

struct stand_in {
    struct backend backend;
    struct stream *(*connect)(struct stand_in *, struct slot *); /* NULL is a refusal. */

    pthread_mutex_t lock;
    struct slot slots[MAX_SLOTS];
    size_t slot_count;
    bool holds_starts;
    struct ending ending;
};

#define STAND_IN_LOCKED(backend_)                                                                  \
    struct stand_in *self = CONTAINER_OF(backend_, struct stand_in, backend);                      \
    LOCK_SCOPE(&self->lock)

static struct slot *slot_of(struct stand_in *self, const struct record *record)
{
    struct slot *slot = &self->slots[strtoul(record->handle, NULL, 10)];
    return *slot->record.handle ? slot : NULL;
}

static void fill_slot(struct stand_in *self, struct slot *slot, struct record *record)
{
    snprintf(record->handle, sizeof record->handle, "%td", slot - self->slots);
    record_clear(&slot->record);
    slot->record = record_copy(record);
}

static int stand_in_create(struct backend *backend, struct record *record, struct error *err)
{
    STAND_IN_LOCKED(backend);
    if (self->slot_count == MAX_SLOTS)
        return error_fail(err, ERROR_BACKEND_UNAVAILABLE, "no slot is left");
    record->status = self->holds_starts ? SANDBOX_STARTING : SANDBOX_RUNNING;
    fill_slot(self, &self->slots[self->slot_count++], record);
    return 0;
}

static int stand_in_await(struct backend *backend, struct record *record,
                          UNUSED struct deadline until, struct error *err)
{
    STAND_IN_LOCKED(backend);
    struct slot *slot = slot_of(self, record);
    if (!slot)
        return error_fail(err, ERROR_SANDBOX_NOT_FOUND, "it is gone");
    if (self->holds_starts)
        return -ETIMEDOUT;
    record->status = slot->record.status = SANDBOX_RUNNING;
    return 0;
}

static int stand_in_offer(struct backend *backend, const struct record *warm,
                          UNUSED struct error *err)
{
    STAND_IN_LOCKED(backend);
    struct slot *slot = slot_of(self, warm);
    if (slot)
        slot->is_offered = true;
    return slot ? 0 : -ENOENT;
}

static int stand_in_claim(struct backend *backend, struct record *record, UNUSED struct error *err)
{
    STAND_IN_LOCKED(backend);
    for (struct slot *slot = self->slots; slot < self->slots + self->slot_count; slot++) {
        if (slot->is_offered && shape_equal(&slot->record.shape, &record->shape)) {
            slot->is_offered = false;
            record->status = SANDBOX_RUNNING;
            fill_slot(self, slot, record);
            return 0;
        }
    }
    return -ENOENT;
}

static int stand_in_update(struct backend *backend, const struct record *record,
                           UNUSED struct error *err)
{
    STAND_IN_LOCKED(backend);
    struct slot *slot = slot_of(self, record);
    if (!slot)
        return -ENOENT;
    slot->record.expires_at_ms = record->expires_at_ms;
    slot->record.idle_timeout_ms = record->idle_timeout_ms;
    return 0;
}

static int stand_in_find(struct backend *backend, const char *id, UNUSED bool fresh,
                         struct record *out, UNUSED struct error *err)
{
    STAND_IN_LOCKED(backend);
    for (size_t i = 0; i < self->slot_count; i++) {
        if (text_equal(self->slots[i].record.id, id)) {
            *out = record_copy(&self->slots[i].record);
            return 0;
        }
    }
    return -ENOENT;
}

static void visit_slots(struct backend *backend, bool warm, record_visitor *visit, void *context)
{
    STAND_IN_LOCKED(backend);
    for (size_t i = 0; i < self->slot_count; i++) {
        const struct record *record = &self->slots[i].record;
        if (*record->handle && warm == !*record->id)
            visit(record, context);
    }
}

static int stand_in_list(struct backend *backend, UNUSED bool fresh, record_visitor *visit,
                         void *context, UNUSED struct error *err)
{
    visit_slots(backend, false, visit, context);
    return 0;
}

static void stand_in_list_warm(struct backend *backend, record_visitor *visit, void *context)
{
    visit_slots(backend, true, visit, context);
}

static int stand_in_dial(struct backend *backend, const struct record *record,
                         UNUSED struct deadline until, struct stream **out, struct error *err)
{
    STAND_IN_LOCKED(backend);
    struct slot *slot = slot_of(self, record);
    *out = slot ? self->connect(self, slot) : NULL;
    return *out ? 0 : error_fail(err, ERROR_BACKEND_UNAVAILABLE, "nobody answers");
}

static struct ending stand_in_explain(struct backend *backend, const struct record *record)
{
    STAND_IN_LOCKED(backend);
    return slot_of(self, record) ? self->ending : (struct ending){ ENDING_LOST, "it is gone" };
}

static int stand_in_destroy(struct backend *backend, const struct record *record,
                            UNUSED struct error *err)
{
    STAND_IN_LOCKED(backend);
    struct slot *slot = slot_of(self, record);
    if (slot && text_equal(slot->record.id, record->id)) {
        slot->is_offered = false;
        record_clear(&slot->record);
    }
    return 0;
}

static void stand_in_close(struct backend *backend)
{
    struct stand_in *self = CONTAINER_OF(backend, struct stand_in, backend);
    for (size_t i = 0; i < self->slot_count; i++)
        record_clear(&self->slots[i].record);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static struct stand_in *stand_in_new(struct stream *(*connect)(struct stand_in *, struct slot *))
{
    static const struct backend_ops ops = {
        .create = stand_in_create,
        .await = stand_in_await,
        .offer = stand_in_offer,
        .claim = stand_in_claim,
        .update = stand_in_update,
        .find = stand_in_find,
        .list = stand_in_list,
        .list_warm = stand_in_list_warm,
        .dial = stand_in_dial,
        .explain = stand_in_explain,
        .destroy = stand_in_destroy,
        .close = stand_in_close,
    };
    struct stand_in *self = NEW(struct stand_in);
    self->backend = (struct backend){ &ops, "stand-in", "default", .signing_key = slice_of("key") };
    self->connect = connect;
    pthread_mutex_init(&self->lock, NULL);
    return self;
}

/* A core, and all that it borrows. */
struct replica {
    struct core_settings settings;
    struct egress_settings egress_settings;
    struct runtimes *runtimes;
    struct caller caller;
};

#define REPLICA_GROUPS(replica)                                                                    \
    ((const struct settings_group[]){ { core_settings_table, &(replica)->settings },               \
                                      { egress_settings_table, &(replica)->egress_settings },      \
                                      { 0 } })

/* The pool is off unless the YAML says otherwise. */
static struct replica *replica_open(struct stand_in *stand_in, const char *yaml)
{
    struct replica *replica = NEW(struct replica);
    scoped(document_free) struct node *document = NULL;
    struct error err;
    settings_apply_defaults(REPLICA_GROUPS(replica));
    replica->settings.pool_size = 0;
    if (document_parse(slice_of(yaml), &document, &err) < 0 ||
        settings_apply_document(REPLICA_GROUPS(replica), document, &err) < 0 ||
        runtimes_load(NULL, &replica->runtimes, &err) < 0 ||
        core_open((struct core_parts){ &replica->settings, &stand_in->backend, replica->runtimes,
                                       &replica->egress_settings },
                  &replica->caller.core, &err) < 0) {
        fprintf(stderr, "open a core: %s\n", err.message);
        abort();
    }
    return replica;
}

UNUSED static void replica_close(struct replica *replica)
{
    core_close(replica->caller.core);
    runtimes_free(replica->runtimes);
    settings_clear(REPLICA_GROUPS(replica));
    free(replica);
}
