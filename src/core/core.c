#include "core/core.h"

#include "base/alloc.h"
#include "core/internal/crew.h"
#include "core/internal/janitor.h"
#include "core/internal/pool.h"
#include "core/internal/registry.h"
#include "core/runtime.h"
#include "egress/egress.h"
#include "support/metrics.h"

#define MAX_CHORE_THREADS 8
#define MAX_ERRAND_THREADS 32
#define CANCELLED_CALLS_MS 3000 /* For the calls that a drain cancels to collect their results. */

static struct metric sandboxes = { METRIC_GAUGE, "sandboxed_sandboxes", "Live sandboxes." };
static struct metric calls = { METRIC_GAUGE, "sandboxed_calls", "Calls and streams in progress." };

static int dial_for_egress(void *context, const char *id, struct deadline until,
                           struct stream **out, struct error *err)
{
    struct core *core = context;
    struct backend *backend = core->backend;
    scoped_record struct record record = { 0 };
    int result = backend->ops->find(backend, id, false, &record, err);
    if (result == -ENOENT || record.status == SANDBOX_ENDED)
        return fail_as_ended(id, "it has ended", err);
    TRY(result);
    return backend->ops->dial(backend, &record, until, out, err);
}

int core_open(struct core_parts parts, struct core **out, struct error *err)
{
    struct core_settings settings = *parts.settings;
    TRY(settings_fit(&settings, parts.backend, err));

    scoped(core_close) struct core *core = NEW(struct core);
    *core = (struct core){
        .parts = parts,
        .settings = settings,
        .backend = parts.backend,
        .chores = crew_new(MAX_CHORE_THREADS),
        .errands = crew_new(MAX_ERRAND_THREADS),
        .stop = BELL_CLOSED,
    };
    core->parts.settings = &core->settings;
    core->ledger = ledger_new(&core->settings);
    core->registry = registry_new(core);

    TRY(bell_open(&core->stop, err));
    TRY(egress_open(parts.egress_settings, dial_for_egress, core, &core->egress, err));
    TRY(pool_open(core, &core->pool, err));
    TRY(janitor_start(core, &core->janitor, err));
    *out = MOVE(core);
    return 0;
}

const struct core_parts *core_parts(const struct core *core)
{
    return &core->parts;
}

int core_check(struct core *core, struct error *err)
{
    TRY(ledger_check_open(core->ledger, err));
    return core->backend->ops->check(core->backend, err);
}

int core_check_runtime(struct core *core, const struct runtime *runtime, struct error *err)
{
    struct backend *backend = core->backend;
    if (backend->has_images && !runtime->image)
        return error_fail(err, ERROR_UNSUPPORTED_LANGUAGE,
                          "%s has no image: the operator can set runtimes.%s.image", runtime->name,
                          runtime->name);
    if (!backend->ops->check_language)
        return 0;
    return backend->ops->check_language(backend, runtime->name, err);
}

static void count_record(UNUSED const struct record *record, void *count)
{
    ++*(double *)count;
}

void core_update_metrics(struct core *core)
{
    double count = 0;
    if (registry_list(core->registry, NULL, false, count_record, &count, NULL) == 0)
        metric_set(&sandboxes, count, NO_LABELS);
    metric_set(&calls, (double)ledger_call_count(core->ledger), NO_LABELS);
}

void core_drain(struct core *core, struct deadline until)
{
    ledger_drain(core->ledger, until);
    bell_ring(&core->stop);
    ledger_drain(core->ledger, deadline_in_ms(CANCELLED_CALLS_MS));
}

void core_close(struct core *core)
{
    if (!core)
        return;
    janitor_stop(core->janitor);
    pool_close(core->pool);
    crew_free(core->errands);
    crew_free(core->chores);
    if (core->egress)
        egress_close(core->egress);
    registry_free(core->registry);
    ledger_free(core->ledger);
    bell_close(&core->stop);
    free(core);
}
