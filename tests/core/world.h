/* One or two replicas of the core, on the stand-in backend with a scripted guest. */
#pragma once

#include "unit/unit.h"

#include "core/execution.h"
#include "core/scripted_guest.h"

#define SET(stand_in, field, value)                                                                \
    do {                                                                                           \
        LOCK_SCOPE(&(stand_in)->lock);                                                             \
        (stand_in)->field = (value);                                                               \
    } while (0)

#define assert_says(text, part)                                                                    \
    if (!strstr(text, part))                                                                       \
    fail_msg("\"%s\" lacks \"%s\"", text, part)

static const struct execute_request command = { .command = { "true", 4 } };

static inline bool succeeds(struct link *link, UNUSED const struct message *request)
{
    return say(link, MESSAGE(STARTED, .pid = 2)) &&
           say(link, MESSAGE(FINISHED, .outcome = WIRE_EXITED));
}

struct world {
    struct stand_in *stand_in;
    struct replica *replicas[2];
    struct caller *one, *other;
};

/* A second replica makes the backend a shared one. */
static inline struct world world_open(size_t replicas, const char *yaml)
{
    struct world world = { stand_in_new(connect_to_script) };
    guest_script = succeeds;
    world.stand_in->backend.is_shared = replicas > 1;
    for (size_t i = 0; i < replicas; i++)
        world.replicas[i] = replica_open(world.stand_in, yaml);
    world.one = &world.replicas[0]->caller;
    world.other = &world.replicas[replicas - 1]->caller;
    return world;
}

static inline void world_close(struct world *world)
{
    for (size_t i = 0; i < COUNT_OF(world->replicas); i++) {
        if (world->replicas[i])
            replica_close(world->replicas[i]);
    }
    FINISH(world->stand_in);
}

#define scoped_world scoped_value(world_close)
#define scoped_box scoped(sandbox_release)

static inline struct sandbox *create(const struct caller *caller, struct create_request request)
{
    struct sandbox *box = NULL;
    struct error err;
    request.language = "bash";
    if (sandbox_create(caller, &request, &box, &err) < 0)
        fail_msg("create: %s", err.message);
    return box;
}

static inline enum error_code refusal_of(const struct caller *caller, struct create_request request)
{
    struct sandbox *box = NULL;
    struct error err = { 0 };
    request.language = "bash";
    assert_true(sandbox_create(caller, &request, &box, &err) < 0);
    return err.code;
}

static inline struct sandbox *find(const struct caller *caller, const struct sandbox *box)
{
    struct sandbox *found = NULL;
    assert_int_equal(sandbox_find(caller, sandbox_record(box)->id, NULL, &found, NULL), 0);
    return found;
}

/* A sandbox that the backend knows by its id, and whose guest is still blank. */
static inline struct sandbox *find_unclaimed(struct stand_in *stand_in, const struct caller *caller)
{
    struct record record = { .shape = { "bash", "default" },
                             .id = "blank-0123456789",
                             .tenant = DEFAULT_TENANT,
                             .expires_at_ms = INT64_MAX };
    struct sandbox *found = NULL;
    stand_in_create(&stand_in->backend, &record, NULL);
    assert_int_equal(sandbox_find(caller, record.id, NULL, &found, NULL), 0);
    return found;
}

static inline void assert_ended(const struct caller *caller, const struct sandbox *box,
                                const char *reason)
{
    struct sandbox *found = NULL;
    struct error err = { 0 };
    assert_int_equal(sandbox_find(caller, sandbox_record(box)->id, NULL, &found, &err), -ENOENT);
    assert_says(err.message, reason);
}

static inline enum outcome outcome_in(struct sandbox *box)
{
    scoped_result struct result result = { 0 };
    assert_int_equal(sandbox_execute(box, &command, &result, NULL), 0);
    return result.outcome;
}

enum stage { LIVE, CLAIMED, WARM, OFFERED };

static inline size_t count_of(struct stand_in *stand_in, enum stage stage)
{
    LOCK_SCOPE(&stand_in->lock);
    size_t count = 0;
    for (struct slot *slot = stand_in->slots; slot < stand_in->slots + MAX_SLOTS; slot++) {
        bool is_at[] = { *slot->record.id, *slot->claimed_as, !*slot->record.id, slot->is_offered };
        count += *slot->record.handle && is_at[stage];
    }
    return count;
}
