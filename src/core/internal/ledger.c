#include "core/internal/ledger.h"

#include "base/alloc.h"
#include "support/metrics.h"

#include <inttypes.h>
#include <uthash.h>

#define FREE_BYTES ((size_t)128 << 10)

struct account {
    char *name;
    struct usage usage;
    int64_t calls;
    size_t bytes;
    UT_hash_handle hh;
};

struct ledger {
    const struct core_settings *settings;
    pthread_mutex_t lock;
    pthread_cond_t work_is_done;
    struct account *accounts;
    int64_t calls, work;
    size_t free_bytes;
    atomic_bool is_draining;
};

static struct metric refusals = { METRIC_COUNTER,
                                  "sandboxed_quota_refusals_total",
                                  "Requests refused at a quota.",
                                  { "tenant", "quota" } };

#define refuse(err, account, quota, ...)                                                           \
    (metric_add(&refusals, 1, LABELS((account)->name, quota)),                                     \
     error_fail(err, ERROR_QUOTA_EXCEEDED, __VA_ARGS__))

struct ledger *ledger_new(const struct core_settings *settings)
{
    struct ledger *ledger = NEW(struct ledger);
    ledger->settings = settings;
    ledger->free_bytes = (size_t)settings->max_buffered_mb << 20;
    pthread_mutex_init(&ledger->lock, NULL);
    condition_init(&ledger->work_is_done);
    return ledger;
}

void ledger_free(struct ledger *ledger)
{
    struct account *account = ledger->accounts;
    HASH_CLEAR(hh, ledger->accounts);
    while (account) {
        free(account->name);
        free(EXCHANGE(account, account->hh.next));
    }
    pthread_cond_destroy(&ledger->work_is_done);
    pthread_mutex_destroy(&ledger->lock);
    free(ledger);
}

struct account *ledger_account(struct ledger *ledger, const char *tenant)
{
    LOCK_SCOPE(&ledger->lock);
    struct account *account;
    HASH_FIND_STR(ledger->accounts, tenant, account);
    if (!account) {
        account = NEW(struct account);
        account->name = xstrdup(tenant);
        HASH_ADD_STR(ledger->accounts, name, account);
    }
    return account;
}

const char *account_name(const struct account *account)
{
    return account->name;
}

int ledger_check_open(struct ledger *ledger, struct error *err)
{
    if (ledger->is_draining)
        return error_fail(err, ERROR_BACKEND_UNAVAILABLE,
                          "this server is shutting down: send the request again");
    return 0;
}

int ledger_charge_sandbox(struct ledger *ledger, const struct tenant *tenant, int64_t memory_mb,
                          struct usage elsewhere, struct error *err)
{
    struct account *account = ledger_account(ledger, tenant->name);
    LOCK_SCOPE(&ledger->lock);
    int64_t sandboxes = account->usage.sandboxes + elsewhere.sandboxes;
    int64_t held_mb = account->usage.memory_mb + elsewhere.memory_mb;

    if (tenant->max_sandboxes > 0 && sandboxes >= tenant->max_sandboxes)
        return refuse(err, account, "sandboxes",
                      "the quota of %" PRId64 " sandboxes is used up: destroy one first",
                      tenant->max_sandboxes);
    if (tenant->max_memory_mb > 0 && held_mb + memory_mb > tenant->max_memory_mb)
        return refuse(err, account, "memory",
                      "%" PRId64 " MiB more would pass the memory quota of %" PRId64
                      " MiB, of which %" PRId64
                      " are in use: destroy a sandbox, or lower limits.memory_mb",
                      memory_mb, tenant->max_memory_mb, held_mb);
    account->usage.sandboxes++;
    account->usage.memory_mb += memory_mb;
    return 0;
}

void ledger_refund_sandbox(struct ledger *ledger, const char *tenant, int64_t memory_mb)
{
    struct account *account = ledger_account(ledger, tenant);
    LOCK_SCOPE(&ledger->lock);
    account->usage.sandboxes--;
    account->usage.memory_mb -= memory_mb;
}

int ledger_begin_call(const struct party *party, enum call_kind kind, struct error *err)
{
    if (kind < CALL_STREAM)
        return 0;
    struct ledger *ledger = party->core->ledger;
    LOCK_SCOPE(&ledger->lock);
    TRY(ledger_check_open(ledger, err));
    if (party->max_calls > 0 && party->account->calls >= party->max_calls)
        return refuse(err, party->account, "calls",
                      "the quota of %" PRId64 " calls at once is used up: wait for one to end",
                      party->max_calls);
    if (ledger->calls >= ledger->settings->max_calls)
        return error_fail(err, ERROR_BACKEND_UNAVAILABLE,
                          "this server is at its max_calls of %" PRId64 ": try again shortly",
                          ledger->calls);
    party->account->calls++;
    ledger->calls++;
    ledger->work += kind == CALL_WORK;
    return 0;
}

void ledger_end_call(const struct party *party, enum call_kind kind)
{
    if (kind < CALL_STREAM)
        return;
    struct ledger *ledger = party->core->ledger;
    LOCK_SCOPE(&ledger->lock);
    party->account->calls--;
    ledger->calls--;
    ledger->work -= kind == CALL_WORK;
    if (ledger->work == 0)
        pthread_cond_broadcast(&ledger->work_is_done);
}

int64_t ledger_call_count(struct ledger *ledger)
{
    LOCK_SCOPE(&ledger->lock);
    return ledger->calls;
}

bool ledger_borrow_bytes(const struct party *party, size_t size)
{
    struct ledger *ledger = party->core->ledger;
    LOCK_SCOPE(&ledger->lock);
    if (party->account->bytes + size > ledger->free_bytes)
        return false;
    party->account->bytes += size;
    ledger->free_bytes -= size;
    return true;
}

void ledger_return_bytes(const struct party *party, size_t size)
{
    struct ledger *ledger = party->core->ledger;
    LOCK_SCOPE(&ledger->lock);
    party->account->bytes -= size;
    ledger->free_bytes += size;
}

bool loan_extend(struct loan *loan, size_t size)
{
    size_t wanted = loan->held + size, granted = FREE_BYTES + loan->borrowed;
    if (wanted > granted) {
        if (!ledger_borrow_bytes(&loan->party, wanted - granted))
            return false;
        loan->borrowed += wanted - granted;
    }
    loan->held = wanted;
    return true;
}

void loan_repay(struct loan *loan)
{
    if (loan->borrowed > 0)
        ledger_return_bytes(&loan->party, loan->borrowed);
    loan->held = loan->borrowed = 0;
}

void ledger_drain(struct ledger *ledger, struct deadline until)
{
    LOCK_SCOPE(&ledger->lock);
    ledger->is_draining = true;
    while (ledger->work > 0 && condition_wait(&ledger->work_is_done, &ledger->lock, until) == 0)
        continue;
}
