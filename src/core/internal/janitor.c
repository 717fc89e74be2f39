#include "core/internal/janitor.h"

#include "base/alloc.h"
#include "base/io.h"
#include "core/internal/crew.h"
#include "core/internal/registry.h"
#include "core/internal/start.h"

#define ROUND_MS 500
#define ROUNDS_PER_TRIM 16

/* A connection may be a stream through the Kubernetes API server, which is not free to keep. */
#define EXTRA_LINK_US 60000000
#define LAST_LINK_US 600000000

struct janitor {
    struct core *core;
    pthread_t thread;
    struct bell stop;
};

static bool needs_starting(const struct instance *instance)
{
    return instance->is_unattended && !instance->is_claimed;
}

/* Early enough that two renewals in a row may fail. */
static bool needs_lease(const struct instance *instance)
{
    const struct core *core = instance->core;
    int64_t age_ms = (clock_monotonic_us() - instance->last_leased_us) / 1000;
    return core->backend->needs_lease && instance->is_claimed &&
           age_ms >= seconds_to_ms(core->settings.lease_seconds) / 4;
}

static void renew_lease(struct instance *instance)
{
    scoped_call struct call call = { 0 };
    int64_t lease_ms = seconds_to_ms(instance->core->settings.lease_seconds);
    int64_t now_us = clock_monotonic_us();
    if (call_open_errand(&call, instance, NULL) == 0 &&
        call_ask(&call, MESSAGE(RENEW, .lease_ms = lease_ms), MESSAGE_STATE, NULL, NULL) == 0)
        instance->last_leased_us = now_us;
}

/* Finding a sandbox is what retires one that is over. */
static void review(void *argument)
{
    scoped(instance_unref) struct instance *instance = argument;
    scoped(instance_unref) struct instance *found = NULL;
    scoped_record struct record record = { 0 };
    registry_find(instance->core->registry, NULL, instance->record.id, &found, &record, NULL);
    instance->is_under_review = false;
}

static void tend(void *argument)
{
    scoped(instance_unref) struct instance *instance = argument;
    if (needs_starting(instance))
        start_await(instance, &(struct party){ .core = instance->core }, DEADLINE_NOW, NULL);
    if (needs_lease(instance))
        renew_lease(instance);
    instance->is_being_tended = false;
}

/* A review never waits for a guest, so none can put off its own end by stalling. */
static void look_at(struct instance *instance, bool seems_over)
{
    struct core *core = instance->core;
    int64_t now_us = clock_monotonic_us();
    instance_close_links(instance, 1, now_us - EXTRA_LINK_US);
    instance_close_links(instance, 0, now_us - LAST_LINK_US);
    if (seems_over && !atomic_exchange(&instance->is_under_review, true))
        crew_submit(core->chores, review, instance_ref(instance));
    if (!seems_over && (needs_starting(instance) || needs_lease(instance)) &&
        !atomic_exchange(&instance->is_being_tended, true))
        crew_submit(core->errands, tend, instance_ref(instance));
}

/* The claim is in this server's memory alone, so no other could finish the start. */
static void give_up_start(struct instance *instance, UNUSED bool seems_over)
{
    if (instance->claim)
        instance_retire(instance, FATE_FAILED_TO_START,
                        "the server that was starting it shut down");
}

static void *patrol(void *argument)
{
    struct janitor *janitor = argument;
    unsigned round = 0;
    do {
        registry_survey(janitor->core->registry, look_at);
        if (++round % ROUNDS_PER_TRIM == 0)
            alloc_trim();
    } while (io_wait(janitor->stop.fd, POLLIN, deadline_in_ms(ROUND_MS)) == -ETIMEDOUT);
    registry_survey(janitor->core->registry, give_up_start);
    return NULL;
}

int janitor_start(struct core *core, struct janitor **out, struct error *err)
{
    scoped_free struct janitor *janitor = NEW(struct janitor);
    janitor->core = core;
    TRY(bell_open(&janitor->stop, err));
    int result = thread_start(&janitor->thread, patrol, janitor, err);
    if (result < 0) {
        bell_close(&janitor->stop);
        return result;
    }
    *out = MOVE(janitor);
    return 0;
}

void janitor_stop(struct janitor *janitor)
{
    if (!janitor)
        return;
    bell_ring(&janitor->stop);
    pthread_join(janitor->thread, NULL);
    bell_close(&janitor->stop);
    free(janitor);
}
