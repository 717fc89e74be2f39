#include "core/caller.h"

#include "base/alloc.h"
#include "base/io.h"
#include "core/internal/ledger.h"
#include "core/internal/state.h"

#ifdef POLLRDHUP
#define POLL_HANG_UP POLLRDHUP
#else
#define POLL_HANG_UP POLLHUP
#endif

void pairs_add(struct pairs *pairs, const char *key, struct slice value)
{
    bool is_full = (pairs->count & (pairs->count - 1)) == 0;
    if (is_full)
        pairs->items = xresize(pairs->items, MAX(2 * pairs->count, 1), sizeof *pairs->items);
    pairs->items[pairs->count++] = (struct pair){ key, value };
}

void pairs_clear(struct pairs *pairs)
{
    free(pairs->items);
    *pairs = (struct pairs){ 0 };
}

const struct tenant *caller_tenant(const struct caller *caller)
{
    static const struct tenant unlimited = { .name = DEFAULT_TENANT };
    return caller->tenant ? caller->tenant : &unlimited;
}

struct party party_of(const struct caller *caller)
{
    const struct tenant *tenant = caller_tenant(caller);
    return (struct party){
        .core = caller->core,
        .account = ledger_account(caller->core->ledger, tenant->name),
        .max_calls = tenant->max_calls,
        .cancel = caller->cancel,
    };
}

int party_wait(const struct party *party, int fd, short events, struct deadline until)
{
    const struct cancel *cancel = &party->cancel;
    struct pollfd fds[] = {
        { .fd = fd, .events = events },
        { .fd = party->account ? party->core->stop.fd : -1, .events = POLLIN },
        { .fd = cancel->bell ? cancel->bell->fd : -1, .events = POLLIN },
        { .fd = cancel->socket > 0 ? cancel->socket : -1, .events = POLL_HANG_UP },
    };
    if (io_poll(fds, COUNT_OF(fds), until) < 0)
        return -ETIMEDOUT;
    return fds[1].revents || fds[2].revents || fds[3].revents ? -ECANCELED : 0;
}

bool party_has_left(const struct party *party)
{
    return party_wait(party, -1, 0, DEADLINE_NOW) == -ECANCELED;
}
