/* What each tenant uses of this server, and the refusals that follow. */
#pragma once

#include "core/internal/state.h"

struct ledger;
struct account;

struct ledger *ledger_new(const struct core_settings *settings);
void ledger_free(struct ledger *ledger);

/* It lasts as long as the ledger. */
struct account *ledger_account(struct ledger *ledger, const char *tenant);
const char *account_name(const struct account *account);

struct usage {
    int64_t sandboxes;
    int64_t memory_mb;
};

/* `elsewhere` is what the tenant holds that was not charged here. */
int ledger_charge_sandbox(struct ledger *ledger, const struct tenant *tenant, int64_t memory_mb,
                          struct usage elsewhere, struct error *err);
void ledger_refund_sandbox(struct ledger *ledger, const char *tenant, int64_t memory_mb);

enum call_kind {
    CALL_ERRAND,  /* The core's own: not a use of the sandbox. */
    CALL_CONTROL, /* Steers work that is under way, so no quota and no drain refuses it. */
    CALL_STREAM,  /* Has no end of its own, so a drain does not wait for it. */
    CALL_WORK,
};

int ledger_begin_call(const struct party *party, enum call_kind kind, struct error *err);
void ledger_end_call(const struct party *party, enum call_kind kind);
int64_t ledger_call_count(struct ledger *ledger);

/* For what is held in memory. A tenant gets more only while it has less than is left, so
 * there is always some for the next one. */
bool ledger_borrow_bytes(const struct party *party, size_t size);
void ledger_return_bytes(const struct party *party, size_t size);

/* Memory that one holder keeps for a tenant. A little is free, whatever the load, and the rest is
 * borrowed. Set the party; all zeroes can be repaid. */
struct loan {
    struct party party;
    size_t held; /* The holder may lower it, and use the room again. */
    size_t borrowed;
};

/* Whether that much more may be held. */
bool loan_extend(struct loan *loan, size_t size);
void loan_repay(struct loan *loan);

/* Refuses all that is new from now on, and waits until no work is left. */
void ledger_drain(struct ledger *ledger, struct deadline until);
int ledger_check_open(struct ledger *ledger, struct error *err);
