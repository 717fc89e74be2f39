#include "core/internal/start.h"

#include "base/alloc.h"
#include "base/text.h"
#include "core/internal/pool.h"
#include "core/internal/registry.h"
#include "egress/egress.h"
#include "support/log.h"
#include "support/metrics.h"

#define AWAIT_SLICE_MS 250
#define CLAIM_POLL_MS 50

static struct metric creations = { METRIC_HISTOGRAM,
                                   "sandboxed_create_seconds",
                                   "From a request for a sandbox until it can be used.",
                                   { "language", "start" } };

struct claim {
    struct strings env;
    struct pairs files; /* With their text owned. */
    struct loan loan;
};

static struct claim *claim_new(const struct spec *spec)
{
    struct claim *claim = NEW(struct claim);
    claim->env = strings_copy(&spec->env);
    for (size_t i = 0; i < spec->files->count; i++) {
        const struct pair *file = &spec->files->items[i];
        struct slice contents = { xmemdup(file->value.data, file->value.size), file->value.size };
        pairs_add(&claim->files, xstrdup(file->key), contents);
    }
    return claim;
}

void claim_free(struct claim *claim)
{
    if (!claim)
        return;
    for (size_t i = 0; i < claim->files.count; i++) {
        free((char *)claim->files.items[i].key);
        free((char *)claim->files.items[i].value.data);
    }
    pairs_clear(&claim->files);
    strings_clear(&claim->env);
    loan_repay(&claim->loan);
    free(claim);
}
DEFINE_SCOPED(struct claim *, claim_free)

static size_t claim_size(const struct claim *claim)
{
    size_t size = 0;
    for (size_t i = 0; i < claim->env.count; i++)
        size += strlen(claim->env.items[i]);
    for (size_t i = 0; i < claim->files.count; i++)
        size += strlen(claim->files.items[i].key) + claim->files.items[i].value.size;
    return size;
}

/* Keeps `err`, and gives its result. */
static int abandon(struct instance *instance, const struct error *err)
{
    scoped_free char *reason = xformat("it failed to start: %s", err->message);
    instance_retire(instance, FATE_FAILED_TO_START, reason);
    return error_result(err);
}

/* Between two looks at a sandbox that is still starting. */
static int pause_for(struct instance *instance, const struct party *party, int64_t ms,
                     struct deadline until, struct error *err)
{
    if (deadline_passed(until))
        return -ETIMEDOUT;
    if (party_wait(party, -1, 0, deadline_earlier(until, deadline_in_ms(ms))) == -ECANCELED) {
        error_record(err, ERROR_BACKEND_UNAVAILABLE, ECANCELED, "the wait for the sandbox ended");
        return -ECANCELED;
    }
    return instance_check_alive(instance, err);
}

static int await_backend(struct instance *instance, const struct party *party,
                         struct deadline until, struct error *err)
{
    struct backend *backend = instance->core->backend;
    double limit_seconds = instance->core->settings.start_timeout_seconds;
    if (instance->record.status == SANDBOX_RUNNING)
        return 0;

    /* Another server's sandbox may be old and only restarting, and is not ours to give up. */
    scoped_record struct record record = record_copy(&instance->record);
    int64_t since_ms = instance->is_adopted ? clock_wall_ms() : record.created_at_ms;
    for (;;) {
        struct deadline slice = deadline_earlier(until, deadline_in_ms(AWAIT_SLICE_MS));
        int result = backend->ops->await(backend, &record, slice, err);
        if (result == 0)
            return 0;
        TRY(instance_check_alive(instance, err));
        if (result == -ETIMEDOUT && clock_wall_ms() - since_ms > seconds_to_ms(limit_seconds))
            result =
                error_fail(err, ERROR_BACKEND_UNAVAILABLE,
                           "the sandbox was not ready within the start_timeout_seconds of %.15g",
                           limit_seconds);
        if (result != -ETIMEDOUT) {
            backend_counted("start", result);
            return instance->is_adopted ? result : abandon(instance, err);
        }
        TRY(pause_for(instance, party, 1, until, err));
    }
}

/* Before the claim, so that whoever sees the claim sees the files. */
static int write_files(struct call *call, const struct pairs *files, struct error *err)
{
    const struct message *state = NULL;
    if (files->count == 0)
        return 0;
    TRY(call_ask(call, MESSAGE(HELLO, .version = WIRE_VERSION), MESSAGE_STATE, &state, err));
    if (state->id && *state->id)
        return call_fail_as_breach(call, err);

    for (size_t i = 0; i < files->count; i++) {
        TRY(call_send(call, MESSAGE(WRITE, .path = files->items[i].key), err));
        TRY(call_send_data(call, files->items[i].value, err));
        if (call_ask(call, MESSAGE(END), MESSAGE_ENTRY, NULL, err) < 0)
            return error_wrap(err, "files");
    }
    return 0;
}

static int send_claim(struct call *call, const struct claim *claim, struct error *err)
{
    const struct core *core = call->party.core;
    const struct record *record = &call->instance->record;
    TRY(write_files(call, &claim->files, err));

    struct message request = {
        .type = MESSAGE_CLAIM,
        .id = record->id,
        .env = claim->env,
        .network = record->allowed_hosts.count > 0,
        .lifetime_ms = MAX(record->expires_at_ms - clock_wall_ms(), 1),
        .idle_timeout_ms = record->idle_timeout_ms,
        .lease_ms = core->backend->needs_lease ? seconds_to_ms(core->settings.lease_seconds) : 0,
    };
    return call_send(call, &request, err);
}

void start_conclude(struct instance *instance)
{
    const struct record *record = &instance->record;
    instance->last_used_us = instance->last_leased_us = clock_monotonic_us();
    instance->is_claimed = true;
    if (record->allowed_hosts.count > 0)
        egress_serve(instance->core->egress, record->id, record->tenant, &record->allowed_hosts);
}

/* Delivers the claim if it is still to be had, and otherwise asks the guest whether it has come. */
static int try_claim(struct instance *instance, struct error *err)
{
    scoped_call struct call call = { 0 };
    const struct message *state = NULL;
    TRY(call_open_errand(&call, instance, err));

    scoped(claim_free) struct claim *claim = atomic_exchange(&instance->claim, NULL);
    if (!claim)
        TRY(call_ask(&call, MESSAGE(HELLO, .version = WIRE_VERSION), MESSAGE_STATE, &state, err));
    else if (send_claim(&call, claim, err) < 0 ||
             call_expect(&call, MESSAGE_STATE, &state, err) < 0)
        return abandon(instance, err);
    call.is_settled = true;

    if (text_equal(state->id, instance->record.id)) {
        start_conclude(instance);
    } else if (claim) {
        call_fail_as_breach(&call, err);
        return abandon(instance, err);
    }
    return 0;
}

static int await_claim(struct instance *instance, const struct party *party, struct deadline until,
                       struct error *err)
{
    int64_t patience_us = 2000 * seconds_to_ms(instance->core->settings.guest_timeout_seconds);
    for (;;) {
        TRY(try_claim(instance, err));
        if (instance->is_claimed)
            return 0;

        int64_t now_us = clock_monotonic_us(), since_us = 0;
        if (!atomic_compare_exchange_strong(&instance->first_blank_us, &since_us, now_us) &&
            now_us - since_us > patience_us)
            instance_retire(instance, FATE_FAILED_TO_START,
                            "the server that was starting it went away");
        TRY(pause_for(instance, party, CLAIM_POLL_MS, until, err));
    }
}

int start_await(struct instance *instance, const struct party *party, struct deadline until,
                struct error *err)
{
    if (instance->is_claimed)
        return 0;

    struct error cause = { 0 };
    int result = await_backend(instance, party, until, &cause);
    if (result == 0)
        result = await_claim(instance, party, until, &cause);
    if (result < 0 && err)
        *err = cause;
    return result;
}

/* One try at making a sandbox. */
struct attempt {
    const struct caller *caller;
    const struct spec *spec;
    struct call *call; /* NULL unless the sandbox is for that call alone. */
    bool is_warm;
    struct instance *instance;
    struct error err;
};

static int store(struct attempt *attempt, struct record *record)
{
    struct backend *backend = attempt->caller->core->backend;
    if (attempt->is_warm)
        attempt->is_warm =
            backend_counted("claim", backend->ops->claim(backend, record, NULL)) == 0;
    if (attempt->is_warm)
        return 0;
    return backend_counted("create", backend->ops->create(backend, record, &attempt->err));
}

static void audit(const struct record *record, bool is_warm)
{
    scoped_free char *hosts = strings_join(&record->allowed_hosts, ",");
    log_audit(
        "sandbox created", LOG_TEXT("tenant", record->tenant), LOG_TEXT("sandbox_id", record->id),
        LOG_TEXT("name", record->name), LOG_TEXT("language", record->shape.language),
        LOG_TEXT("namespace", record->shape.namespace), LOG_TEXT("image", record->shape.image),
        LOG_TEXT("user", record->shape.root ? "root" : NULL),
        LOG_NUMBER("memory_mb", record->shape.limits.memory_mb),
        LOG_TEXT("network", *hosts ? hosts : "none"), LOG_TEXT("start", is_warm ? "warm" : "cold"));
}

static int bring_about(struct attempt *attempt)
{
    struct core *core = attempt->caller->core;
    const struct spec *spec = attempt->spec;
    scoped_record struct record record = spec_issue(spec);
    scoped(instance_unref) struct instance *instance = instance_new(core, &record);
    TRY(registry_admit(instance, caller_tenant(attempt->caller), spec->unique_name, &attempt->err));

    int result = store(attempt, &record);
    if (result < 0) {
        registry_withdraw(instance);
        return result;
    }
    struct spare_link spare = { 0 };
    if (attempt->is_warm)
        spare = pool_take_link(core->pool, record.handle);
    if (spare.link)
        instance_keep_link(instance, spare);
    instance->claim = claim_new(spec);
    registry_commit(instance, &record);
    audit(&record, attempt->is_warm);
    attempt->instance = MOVE(instance);
    return 0;
}

static int connect_call(struct attempt *attempt)
{
    struct instance *instance = attempt->instance;
    struct call *call = attempt->call;
    struct error *err = &attempt->err;

    int result = await_backend(instance, &call->party, attempt->spec->wait_until, err);
    if (result == -ETIMEDOUT)
        return error_fail(err, ERROR_BACKEND_UNAVAILABLE,
                          "the sandbox was still starting after wait_seconds: raise that, or try "
                          "again");
    TRY(result);
    TRY(call_connect(call, instance, err));

    scoped(claim_free) struct claim *claim = atomic_exchange(&instance->claim, NULL);
    if (!claim)
        return await_claim(instance, &call->party, DEADLINE_NEVER, err);
    TRY(send_claim(call, claim, err));
    call->states_owed++;
    call->owes_claim = call->expects_id = true;
    return 0;
}

/* The claim outlives the request, whose memory has covered it so far. */
static int leave_unattended(struct instance *instance, const struct party *party, struct error *err)
{
    scoped(claim_free) struct claim *claim = atomic_exchange(&instance->claim, NULL);
    if (claim) {
        claim->loan.party = *party;
        if (!loan_extend(&claim->loan, claim_size(claim)))
            return error_fail(err, ERROR_BACKEND_UNAVAILABLE,
                              "the server has no room to hold files and env while the sandbox "
                              "starts: raise wait_seconds, or upload the files afterwards");
        instance->claim = MOVE(claim);
    }
    instance->is_unattended = true;
    return 0;
}

static int make_usable(struct attempt *attempt)
{
    if (attempt->call)
        return connect_call(attempt);

    struct party party = party_of(attempt->caller);
    int result = start_await(attempt->instance, &party, attempt->spec->wait_until, &attempt->err);
    return result == -ETIMEDOUT ? leave_unattended(attempt->instance, &party, &attempt->err)
                                : result;
}

static int try_once(struct attempt *attempt)
{
    TRY(bring_about(attempt));
    if (make_usable(attempt) == 0)
        return 0;
    if (attempt->call)
        call_disconnect(attempt->call);
    scoped(instance_unref) struct instance *instance = MOVE(attempt->instance);
    return abandon(instance, &attempt->err);
}

/* A warm sandbox can die while it waits, through no fault of the request's. */
static bool deserves_cold_try(const struct attempt *attempt)
{
    enum error_code code = attempt->err.code;
    return attempt->is_warm && attempt->err.errnum != ECANCELED &&
           (code == ERROR_SANDBOX_NOT_FOUND || code == ERROR_BACKEND_UNAVAILABLE);
}

static int start(const struct caller *caller, const struct spec *spec, struct call *call,
                 struct instance **out, struct error *err)
{
    struct core *core = caller->core;
    const struct shape *shape = &spec->record.shape;
    int64_t began_us = clock_monotonic_us();
    bool wants_warm = core->settings.pool_size > 0 && spec->is_poolable;
    struct attempt attempt = { caller, spec, call, .is_warm = wants_warm };

    int result = try_once(&attempt);
    if (result < 0 && deserves_cold_try(&attempt)) {
        attempt.is_warm = false;
        result = try_once(&attempt);
    }
    if (result < 0) {
        if (err)
            *err = attempt.err;
        return result;
    }

    if (wants_warm)
        pool_note_demand(core->pool, shape, attempt.is_warm);
    if (!attempt.instance->is_unattended)
        metric_observe(&creations, (double)(clock_monotonic_us() - began_us) / 1e6,
                       LABELS(shape->language, attempt.is_warm ? "warm" : "cold"));
    *out = attempt.instance;
    return 0;
}

int start_sandbox(const struct caller *caller, const struct spec *spec, struct instance **out,
                  struct error *err)
{
    TRY(ledger_check_open(caller->core->ledger, err));
    return start(caller, spec, NULL, out, err);
}

int start_for_call(const struct caller *caller, const struct spec *spec, struct call *call,
                   struct error *err)
{
    scoped(instance_unref) struct instance *instance = NULL;
    return start(caller, spec, call, &instance, err);
}
