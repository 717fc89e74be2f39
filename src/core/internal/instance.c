#include "core/internal/instance.h"

#include "base/alloc.h"
#include "base/text.h"
#include "core/internal/crew.h"
#include "core/internal/registry.h"
#include "core/internal/start.h"
#include "egress/egress.h"
#include "support/log.h"
#include "support/metrics.h"

#include <string.h>

/* Past this, requests tear down their own sandboxes, and so cannot outrun the backend. */
#define MAX_TEARDOWN_BACKLOG 64

static struct metric endings = {
    METRIC_COUNTER, "sandboxed_sandboxes_ended_total", "Sandboxes, by how they ended.", { "cause" }
};
static struct metric backend_errors = { METRIC_COUNTER,
                                        "sandboxed_backend_errors_total",
                                        "Failed calls to the backend.",
                                        { "operation" } };

static const char *const fate_names[] = {
    [FATE_DESTROYED] = "destroyed",
    [FATE_FINISHED] = "finished",
    [FATE_EXPIRED] = "expired",
    [FATE_FAILED_TO_START] = "failed_to_start",
    [FATE_OUT_OF_MEMORY] = "out_of_memory",
    [FATE_LOST] = "lost",
};

int backend_counted(const char *operation, int result)
{
    if (result < 0 && result != -ENOENT)
        metric_add(&backend_errors, 1, LABELS(operation));
    return result;
}

struct instance *instance_new(struct core *core, const struct record *record)
{
    struct instance *instance = NEW(struct instance);
    instance->core = core;
    instance->references = 1;
    instance->record = record_copy(record);
    pthread_mutex_init(&instance->changing, NULL);
    pthread_mutex_init(&instance->lock, NULL);
    return instance;
}

struct instance *instance_ref(struct instance *instance)
{
    instance->references++;
    return instance;
}

void instance_unref(struct instance *instance)
{
    if (!instance || --instance->references > 0)
        return;
    instance_close_links(instance, 0, INT64_MAX);
    claim_free(instance->claim);
    record_clear(&instance->record);
    pthread_mutex_destroy(&instance->lock);
    pthread_mutex_destroy(&instance->changing);
    free(instance);
}

struct spare_link instance_take_link(struct instance *instance)
{
    LOCK_SCOPE(&instance->lock);
    return instance->spare_count > 0 ? instance->spares[--instance->spare_count]
                                     : (struct spare_link){ 0 };
}

void instance_keep_link(struct instance *instance, struct spare_link spare)
{
    scoped(link_close) struct link *surplus = spare.link;
    link_rest(spare.link);
    LOCK_SCOPE(&instance->lock);
    if (instance->spare_count < MAX_SPARE_LINKS && instance->epitaph.fate == FATE_ALIVE)
        instance->spares[instance->spare_count++] =
            (struct spare_link){ MOVE(surplus), spare.since_us };
}

static struct link *take_oldest_link(struct instance *instance, size_t keep, int64_t before_us)
{
    LOCK_SCOPE(&instance->lock);
    struct spare_link *spares = instance->spares;
    if (instance->spare_count <= keep || spares[0].since_us >= before_us)
        return NULL;
    struct link *link = spares[0].link;
    memmove(spares, spares + 1, --instance->spare_count * sizeof *spares);
    return link;
}

void instance_close_links(struct instance *instance, size_t keep, int64_t before_us)
{
    for (struct link *link; (link = take_oldest_link(instance, keep, before_us));)
        link_close(link);
}

struct epitaph instance_epitaph(struct instance *instance)
{
    LOCK_SCOPE(&instance->lock);
    return instance->epitaph;
}

int instance_check_alive(struct instance *instance, struct error *err)
{
    LOCK_SCOPE(&instance->lock);
    if (instance->epitaph.fate == FATE_ALIVE)
        return 0;
    return fail_as_ended(instance->record.id, instance->epitaph.reason, err);
}

bool instance_end(struct instance *instance, enum fate fate, const char *reason)
{
    struct epitaph epitaph = { .fate = fate };
    text_copy(epitaph.reason, sizeof epitaph.reason, reason);
    if (!registry_bury(instance, &epitaph))
        return false;

    metric_add(&endings, 1, LABELS(fate_names[fate]));
    log_audit("sandbox ended", LOG_TEXT("tenant", instance->record.tenant),
              LOG_TEXT("sandbox_id", instance->record.id), LOG_TEXT("cause", fate_names[fate]),
              LOG_TEXT("reason", reason));
    return true;
}

int instance_tear_down(struct instance *instance, struct error *err)
{
    struct core *core = instance->core;
    struct backend *backend = core->backend;
    const struct record *record = &instance->record;
    if (record->allowed_hosts.count > 0)
        egress_forget(core->egress, record->id);

    int result = backend_counted("destroy", backend->ops->destroy(backend, record, err));
    if (result == -ENOENT)
        result = 0;
    instance->torn_down_us = clock_monotonic_us();
    instance_close_links(instance, 0, INT64_MAX);

    /* One that the backend still has must be found again, by a retry or by the janitor. */
    if (result < 0 || instance_epitaph(instance).fate == FATE_FINISHED)
        registry_forget(core->registry, record->id);
    return result;
}

static void tear_down_job(void *argument)
{
    scoped(instance_unref) struct instance *instance = argument;
    struct error err;
    if (instance_tear_down(instance, &err) < 0)
        log_warning("a sandbox could not be removed", LOG_TEXT("sandbox_id", instance->record.id),
                    LOG_TEXT("error", err.message));
}

void instance_retire(struct instance *instance, enum fate fate, const char *reason)
{
    struct crew *chores = instance->core->chores;
    if (!instance_end(instance, fate, reason))
        return;
    if (crew_backlog(chores) < MAX_TEARDOWN_BACKLOG)
        crew_submit(chores, tear_down_job, instance_ref(instance));
    else
        tear_down_job(instance_ref(instance));
}

static bool has_outlived(const struct record *record)
{
    return clock_wall_ms() >= record->expires_at_ms;
}

/* Where other replicas use a sandbox too, only its guest can tell that it is idle. */
static bool has_idled(const struct record *record, const struct instance *instance)
{
    if (!instance || instance->core->backend->is_shared || !instance->is_claimed ||
        instance->users > 0)
        return false;
    int64_t idle_ms = (clock_monotonic_us() - instance->last_used_us) / 1000;
    return idle_ms >= record->idle_timeout_ms;
}

bool is_overdue(const struct record *record, const struct instance *instance)
{
    return has_outlived(record) || has_idled(record, instance);
}

static void retire_as_expired(struct instance *instance, const struct record *record)
{
    scoped_free char *reason = has_outlived(record)
                                   ? xstrdup("it expired at the end of its lifetime (ttl_seconds)")
                                   : xformat("it expired after it was idle for %.15g s",
                                             (double)record->idle_timeout_ms / 1000);
    instance_retire(instance, FATE_EXPIRED, reason);
}

void instance_retire_as(struct instance *instance, const struct ending *ending)
{
    struct backend *backend = instance->core->backend;
    const char *reason = *ending->reason ? ending->reason : "it was removed";
    scoped_record struct record last = { 0 };

    if (ending->cause == ENDING_OUT_OF_MEMORY)
        instance_retire(instance, FATE_OUT_OF_MEMORY, reason);
    else if (ending->cause != ENDING_EXPIRED)
        instance_retire(instance, FATE_LOST, reason);
    else if (backend->needs_lease ||
             backend->ops->find(backend, instance->record.id, false, &last, NULL) < 0)
        instance_retire(instance, FATE_EXPIRED, reason);
    else
        retire_as_expired(instance, &last);
}

void instance_review(struct instance *instance, const struct record *record)
{
    struct backend *backend = instance->core->backend;
    if (record && record->status != SANDBOX_ENDED) {
        if (is_overdue(record, instance))
            retire_as_expired(instance, record);
    } else if (instance_check_alive(instance, NULL) == 0) {
        struct ending ending = backend->ops->explain(backend, &instance->record);
        instance_retire_as(instance, &ending);
    }
}
