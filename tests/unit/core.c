/* What the core does by itself, which a real backend or guest would hide or be slow to show. */
#include "unit/unit.h"

#include "core/execution.h"
#include "core/internal/capture.h"
#include "core/internal/pool.h"
#include "core/internal/start.h"
#include "core/scripted_guest.h"
#include "core/token.h"
#include "core/tunnel.h"
#include "support/log.h"

#include <signal.h>

#define SET(stand_in, field, value)                                                                \
    do {                                                                                           \
        LOCK_SCOPE(&(stand_in)->lock);                                                             \
        (stand_in)->field = (value);                                                               \
    } while (0)

#define assert_says(text, part)                                                                    \
    if (!strstr(text, part))                                                                       \
    fail_msg("\"%s\" lacks \"%s\"", text, part)

static const struct execute_request command = { .command = { "true", 4 } };

static bool succeeds(struct link *link, UNUSED const struct message *request)
{
    return say(link, MESSAGE(STARTED, .pid = 2)) &&
           say(link, MESSAGE(FINISHED, .outcome = WIRE_EXITED));
}

static bool dies_midway(struct link *link, UNUSED const struct message *request)
{
    say(link, MESSAGE(STARTED, .pid = 2));
    say(link, MESSAGE(OUTPUT, .data = slice_of("so far")));
    return false;
}

static bool stops_when_told(struct link *link, const struct message *request)
{
    return say(link, request->type == MESSAGE_CANCEL ? MESSAGE(FINISHED, .outcome = WIRE_CANCELLED)
                                                     : MESSAGE(STARTED, .pid = 2));
}

struct world {
    struct stand_in *stand_in;
    struct replica *replicas[2];
    struct caller *one, *other;
};

/* A second replica makes the backend a shared one. */
static struct world world_open(size_t replicas, const char *yaml)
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

static void world_close(struct world *world)
{
    for (size_t i = 0; i < COUNT_OF(world->replicas); i++) {
        if (world->replicas[i])
            replica_close(world->replicas[i]);
    }
    FINISH(world->stand_in);
}

#define scoped_world scoped_value(world_close)
#define scoped_box scoped(sandbox_release)

static struct sandbox *create(const struct caller *caller, struct create_request request)
{
    struct sandbox *box = NULL;
    struct error err;
    request.language = "bash";
    if (sandbox_create(caller, &request, &box, &err) < 0)
        fail_msg("create: %s", err.message);
    return box;
}

static enum error_code refusal_of(const struct caller *caller, struct create_request request)
{
    struct sandbox *box = NULL;
    struct error err = { 0 };
    request.language = "bash";
    assert_true(sandbox_create(caller, &request, &box, &err) < 0);
    return err.code;
}

static struct sandbox *find(const struct caller *caller, const struct sandbox *box)
{
    struct sandbox *found = NULL;
    assert_int_equal(sandbox_find(caller, sandbox_record(box)->id, NULL, &found, NULL), 0);
    return found;
}

static void assert_ended(const struct caller *caller, const struct sandbox *box, const char *reason)
{
    struct sandbox *found = NULL;
    struct error err = { 0 };
    assert_int_equal(sandbox_find(caller, sandbox_record(box)->id, NULL, &found, &err), -ENOENT);
    assert_says(err.message, reason);
}

static enum outcome outcome_in(struct sandbox *box)
{
    scoped_result struct result result = { 0 };
    assert_int_equal(sandbox_execute(box, &command, &result, NULL), 0);
    return result.outcome;
}

enum stage { LIVE, CLAIMED, WARM, OFFERED };

static size_t count_of(struct stand_in *stand_in, enum stage stage)
{
    LOCK_SCOPE(&stand_in->lock);
    size_t count = 0;
    for (struct slot *slot = stand_in->slots; slot < stand_in->slots + MAX_SLOTS; slot++) {
        bool is_at[] = { *slot->record.id, *slot->claimed_as, !*slot->record.id, slot->is_offered };
        count += *slot->record.handle && is_at[stage];
    }
    return count;
}

TEST(a_capture_keeps_the_head_and_the_tail_however_it_is_fed)
{
    const char *text = "abcdefghijklmnopqrstuvwxyz";
    for (int cap = 0; cap <= 27; cap++) {
        for (size_t step = 1; step <= 26; step++) {
            struct capture capture = CAPTURE((size_t)cap);
            for (struct slice rest = slice_of(text); rest.size > 0; rest = slice_after(rest, step))
                capture_add(&capture, (struct slice){ rest.data, MIN(step, rest.size) });

            scoped_buffer struct buffer got = capture_take(&capture, (size_t)cap, true);
            scoped_free char *want =
                cap >= 26 ? xstrdup(text)
                          : xformat("%.*s\n[... %d bytes truncated ...]\n%s", cap / 2, text,
                                    26 - cap, text + 26 - (cap - cap / 2));
            assert_string_equal(buffer_text(&got), want);
        }
    }
}

TEST(a_token_holds_on_any_replica_and_for_one_purpose)
{
    scoped_world struct world world = world_open(2, "{}");
    scoped_free char *token = token_sign(world.one->core, "door", "red é");
    scoped_free char *text = token_verify(world.other->core, "door", token);
    assert_string_equal(text, "red é");
    assert_null(token_verify(world.one->core, "window", token));
    assert_null(token_verify(world.one->core, "door", NULL));
    assert_null(token_verify(world.one->core, "door", ""));
    for (char *c = token; *c; c++) {
        *c ^= 1;
        assert_null(token_verify(world.one->core, "door", token));
        *c ^= 1;
    }
}

TEST(calls_share_one_connection)
{
    scoped_world struct world world = world_open(1, "{}");
    guest_dials = 0;
    scoped_box struct sandbox *box = create(world.one, (struct create_request){ 0 });
    for (int i = 0; i < 10; i++)
        assert_int_equal(outcome_in(box), OUTCOME_EXITED);
    assert_int_equal(guest_dials, 1);
}

TEST(a_cut_call_is_told_what_the_backend_knows)
{
    static const struct {
        struct ending ending;
        enum outcome outcome;
        const char *says;
    } cases[] = {
        { { ENDING_NONE }, OUTCOME_LOST, "connection to it was cut" },
        { { ENDING_OUT_OF_MEMORY }, OUTCOME_OUT_OF_MEMORY, "memory limit of 1024 MiB" },
        { { ENDING_LOST, "its node burned" }, OUTCOME_LOST, "its node burned" },
    };
    scoped_world struct world world = world_open(1, "ceilings: {memory_mb: 1024}");
    scoped_box struct sandbox *box = create(world.one, (struct create_request){ 0 });
    guest_script = dies_midway;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scoped_result struct result result = { 0 };
        SET(world.stand_in, ending, cases[i].ending);
        assert_int_equal(sandbox_execute(box, &command, &result, NULL), 0);
        assert_int_equal(result.outcome, cases[i].outcome);
        assert_string_equal(buffer_text(&result.stdout_text), "so far");
        assert_says(result.error, cases[i].says);
        assert_null(strstr(result.error, "session"));
    }
    assert_ended(world.one, box, "its node burned");
}

TEST(a_bell_and_a_drain_cancel_a_call)
{
    scoped_world struct world world = world_open(1, "{}");
    scoped_value(bell_close) struct bell bell = BELL_CLOSED;
    assert_int_equal(bell_open(&bell, NULL), 0);
    scoped_box struct sandbox *box = create(world.one, (struct create_request){ 0 });
    world.one->cancel.bell = &bell;
    scoped_box struct sandbox *belled = find(world.one, box);
    scoped(execution_close) struct execution *first = NULL;
    scoped(execution_close) struct execution *second = NULL;
    struct event event;

    guest_script = stops_when_told;
    assert_int_equal(execution_start(belled, &command, OUTPUT_CAPTURED, &first, NULL), 0);
    assert_int_equal(execution_start(box, &command, OUTPUT_CAPTURED, &second, NULL), 0);
    bell_ring(&bell);
    assert_true(execution_next(first, DEADLINE_NEVER, &event));
    assert_string_equal(event.result->error, "cancelled: the caller gave up");
    assert_false(execution_next(second, DEADLINE_NOW, &event));

    core_drain(world.one->core, DEADLINE_NOW);
    assert_true(execution_next(second, DEADLINE_NEVER, &event));
    assert_string_equal(event.result->error, "cancelled: the server is shutting down");
    assert_int_equal(refusal_of(world.one, (struct create_request){ 0 }),
                     ERROR_BACKEND_UNAVAILABLE);
}

TEST(the_server_ends_sandboxes_whose_guests_will_not)
{
    scoped_world struct world world = world_open(1, "{}");
    scoped_box struct sandbox *old = create(world.one, (struct create_request){ 0 });
    scoped_box struct sandbox *idle = create(world.one, (struct create_request){ 0 });
    scoped_box struct sandbox *spared = create(world.one, (struct create_request){ 0 });
    sandbox_change(old, &(struct change_request){ .ttl_seconds = GIVEN(0.01) }, NULL);
    sandbox_change(idle, &(struct change_request){ .idle_timeout_seconds = GIVEN(0.01) }, NULL);

    AWAIT(count_of(world.stand_in, LIVE) == 1);
    assert_ended(world.one, old, "lifetime");
    assert_ended(world.one, idle, "idle for 0.01 s");
    assert_int_equal(outcome_in(spared), OUTCOME_EXITED);
}

TEST(a_slow_start_is_finished_with_nobody_waiting_and_serves_any_replica)
{
    scoped_world struct world world = world_open(2, "{}");
    SET(world.stand_in, holds_starts, true);
    scoped_box struct sandbox *box =
        create(world.one, (struct create_request){ .wait_seconds = GIVEN(0) });
    scoped_box struct sandbox *seen = find(world.other, box);
    assert_int_equal(sandbox_record(box)->status, SANDBOX_STARTING);
    assert_int_equal(sandbox_record(seen)->status, SANDBOX_STARTING);

    SET(world.stand_in, holds_starts, false);
    assert_int_equal(outcome_in(seen), OUTCOME_EXITED);
    assert_int_equal(count_of(world.stand_in, CLAIMED), 1);
}

TEST(a_start_that_never_comes_is_given_up)
{
    scoped_world struct world world = world_open(1, "start_timeout_seconds: 0.1");
    SET(world.stand_in, holds_starts, true);
    assert_int_equal(refusal_of(world.one, (struct create_request){ 0 }),
                     ERROR_BACKEND_UNAVAILABLE);
    AWAIT(count_of(world.stand_in, LIVE) == 0);
}

TEST(a_replica_that_shuts_down_takes_its_unfinished_starts_along)
{
    scoped_world struct world world = world_open(2, "{}");
    sandbox_release(create(world.one, (struct create_request){ 0 }));
    SET(world.stand_in, holds_starts, true);
    sandbox_release(create(world.one, (struct create_request){ .wait_seconds = GIVEN(0) }));
    replica_close(MOVE(world.replicas[0]));
    assert_int_equal(count_of(world.stand_in, LIVE), 1);
    assert_int_equal(count_of(world.stand_in, CLAIMED), 1);
}

TEST(a_sandbox_that_a_dead_replica_left_unclaimed_runs_nothing)
{
    scoped_world struct world world = world_open(2, "guest_timeout_seconds: 0.1");
    struct record orphan = { .shape = { "bash", "default" },
                             .id = "orphan-0123456789",
                             .tenant = DEFAULT_TENANT,
                             .expires_at_ms = INT64_MAX };
    scoped_box struct sandbox *seen = NULL;
    stand_in_create(&world.stand_in->backend, &orphan, NULL);
    assert_int_equal(sandbox_find(world.other, orphan.id, NULL, &seen, NULL), 0);

    struct result result = { 0 };
    struct error err = { 0 };
    AWAIT(sandbox_execute(seen, &command, &result, &err) == -ENOENT);
    assert_says(err.message, "went away");
    AWAIT(count_of(world.stand_in, LIVE) == 0);
}

TEST(quotas_and_names_hold_across_replicas)
{
    scoped_world struct world world = world_open(2, "{}");
    world.one->tenant = world.other->tenant = &(struct tenant){ "red", .max_sandboxes = 2 };
    struct create_request named = { .name = "only", .unique_name = true };

    sandbox_release(create(world.one, named));
    assert_int_equal(refusal_of(world.other, named), ERROR_CONFLICT);
    sandbox_release(create(world.other, (struct create_request){ 0 }));
    assert_int_equal(refusal_of(world.one, (struct create_request){ 0 }), ERROR_QUOTA_EXCEEDED);

    scoped_box struct sandbox *seen = NULL;
    assert_int_equal(sandbox_find(world.other, "only", NULL, &seen, NULL), 0);
    assert_int_equal(sandbox_destroy(seen, false, NULL), 0);
    sandbox_release(create(world.one, named));
}

TEST(replicas_share_one_pool_and_leave_nothing_over)
{
    scoped_world struct world world = world_open(2, "pool: {size: 3, runtimes: [bash]}");
    struct stand_in *stand_in = world.stand_in;
    AWAIT(count_of(stand_in, OFFERED) == 3 && count_of(stand_in, WARM) == 3);
    for (int i = 0; i < 8; i++)
        sandbox_release(create(i % 2 ? world.one : world.other, (struct create_request){ 0 }));
    assert_int_equal(count_of(stand_in, CLAIMED), 8);
    AWAIT(count_of(stand_in, OFFERED) == 3 && count_of(stand_in, WARM) == 3);

    replica_close(MOVE(world.replicas[0]));
    AWAIT(count_of(stand_in, OFFERED) == 3);
    replica_close(MOVE(world.replicas[1]));
    assert_int_equal(count_of(stand_in, WARM), 0);
    assert_int_equal(count_of(stand_in, LIVE), 8);
}

static struct stream *connect_unless_first(struct stand_in *stand_in, struct slot *slot)
{
    return slot == stand_in->slots ? NULL : connect_to_script(stand_in, slot);
}

TEST(a_warm_sandbox_that_died_costs_the_caller_nothing)
{
    scoped_world struct world world = world_open(1, "pool: {size: 1}");
    struct record dead = { .shape = { "bash", "default" } };
    dead.shape.limits = core_parts(world.one->core)->settings->defaults.limits;
    SET(world.stand_in, connect, connect_unless_first);
    stand_in_create(&world.stand_in->backend, &dead, NULL);
    stand_in_offer(&world.stand_in->backend, &dead, NULL);

    scoped_result struct result result = { 0 };
    assert_int_equal(
        sandbox_run(world.one, &(struct create_request){ "bash" }, &command, &result, NULL), 0);
    assert_true(result_is_success(&result));
    AWAIT(count_of(world.stand_in, LIVE) == 0);
}

TEST(a_private_server_renews_its_leases)
{
    scoped_world struct world world = { stand_in_new(connect_to_script) };
    world.stand_in->backend.needs_lease = true;
    world.replicas[0] = replica_open(world.stand_in, "{lease_seconds: 2, pool: {size: 2}}");
    guest_leases = 0;
    sandbox_release(create(&world.replicas[0]->caller, (struct create_request){ 0 }));
    assert_true(guest_leases >= 1);
    AWAIT(guest_leases >= 2);
    assert_int_equal(count_of(world.stand_in, WARM), 0);
}

TEST(images_and_root_need_the_operators_leave)
{
    scoped_world struct world world = { stand_in_new(connect_to_script) };
    world.stand_in->backend.has_images = true;
    world.replicas[0] = replica_open(world.stand_in, "allowed_images: ['registry.test/team/*']");
    const struct caller *caller = &world.replicas[0]->caller;

    scoped_box struct sandbox *box =
        create(caller, (struct create_request){ .image = "registry.test/team/task:1" });
    assert_string_equal(sandbox_record(box)->shape.image, "registry.test/team/task:1");
    assert_int_equal(refusal_of(caller, (struct create_request){ .image = "registry.test/other" }),
                     ERROR_FORBIDDEN);
    assert_int_equal(
        refusal_of(caller, (struct create_request){ .image = "registry.test/team/../x" }),
        ERROR_INVALID_REQUEST);
    assert_int_equal(refusal_of(caller, (struct create_request){ .root = true }), ERROR_FORBIDDEN);
}

static void set_guests_id(struct stand_in *stand_in, const char *id)
{
    LOCK_SCOPE(&stand_in->lock);
    text_copy(stand_in->slots[0].claimed_as, SANDBOX_ID_SIZE, id);
}

/* As when several requests wait for one start: the guest is greeted by one while it is blank, and
 * claimed by another before the first has read the answer. */
TEST(a_greeting_from_before_the_claim_is_no_sign_of_a_restart)
{
    scoped_world struct world world = world_open(2, "{}");
    struct record blank = { .shape = { "bash", "default" },
                            .id = "blank-0123456789",
                            .tenant = DEFAULT_TENANT,
                            .expires_at_ms = INT64_MAX };
    scoped_box struct sandbox *box = NULL;
    stand_in_create(&world.stand_in->backend, &blank, NULL);
    assert_int_equal(sandbox_find(world.one, blank.id, NULL, &box, NULL), 0);

    scoped_call struct call early = { 0 };
    assert_int_equal(call_open_errand(&early, box->instance, NULL), 0);
    assert_int_equal(call_flush(&early, NULL), 0);
    assert_int_equal(io_wait(link_fd(early.link), POLLIN, DEADLINE_NEVER), 1);
    set_guests_id(world.stand_in, blank.id);
    assert_int_equal(outcome_in(box), OUTCOME_EXITED);

    assert_int_equal(call_ask(&early, MESSAGE(HELLO), MESSAGE_STATE, NULL, NULL), 0);
    assert_int_equal(outcome_in(box), OUTCOME_EXITED);
}

TEST(a_guest_that_has_forgotten_its_claim_ends_the_sandbox)
{
    scoped_world struct world world = world_open(1, "{}");
    scoped_box struct sandbox *box = create(world.one, (struct create_request){ 0 });
    struct result result = { 0 };
    set_guests_id(world.stand_in, "");
    instance_close_links(box->instance, 0, INT64_MAX);
    assert_int_equal(sandbox_execute(box, &command, &result, NULL), -ENOENT);
    assert_ended(world.one, box, "restarted and lost its state");
}

/* Its age decides whether it is tried before a request is trusted to it. */
TEST(a_warm_sandboxs_connection_ages_while_it_waits)
{
    scoped_world struct world world = world_open(1, "pool: {size: 1, runtimes: [bash]}");
    AWAIT(count_of(world.stand_in, OFFERED) == 1);
    int64_t offered_us = clock_monotonic_us();
    AWAIT(clock_monotonic_us() > offered_us);

    struct core *core = world.one->core;
    scoped(instance_unref) struct instance *instance = instance_new(core, &(struct record){ 0 });
    instance_keep_link(instance, pool_take_link(core->pool, "0"));
    struct spare_link spare = instance_take_link(instance);
    assert_in_range(spare.since_us, 1, offered_us);
    link_close(spare.link);
}

static atomic_bool may_read;
static atomic_int ends_read;

static bool connects_and_reads_late(struct link *link, const struct message *request)
{
    say(link, MESSAGE(OK));
    while (!may_read)
        poll(NULL, 0, 1);
    while (link_receive(link, DEADLINE_NEVER, &request, NULL) == 0)
        ends_read += request->type == MESSAGE_END;
    return false;
}

/* The program may be waiting for its output to be read before it reads any more. */
TEST(ending_a_full_tunnels_input_does_not_block)
{
    static const char empty_frame[] = { 0, 0, 0, 1, MESSAGE_DATA };
    scoped_world struct world world = world_open(1, "{}");
    scoped_box struct sandbox *box = create(world.one, (struct create_request){ 0 });
    struct stream *tunnel = NULL;
    guest_script = connects_and_reads_late;
    assert_int_equal(tunnel_open(box, 80, &tunnel, NULL), 0);
    while (send(tunnel->fd, empty_frame, sizeof empty_frame, 0) > 0)
        continue;

    int while_full = tunnel_end_input(tunnel);
    may_read = true;
    assert_int_equal(while_full, -EAGAIN);
    AWAIT(tunnel_end_input(tunnel) == 0);
    stream_close(tunnel);
    AWAIT(guest_threads == 0);
    assert_int_equal(ends_read, 1);
}

TEST(files_that_wait_for_a_start_are_held_within_max_buffered_mb)
{
    static char contents[400 << 10];
    scoped_world struct world world = world_open(1, "max_buffered_mb: 1");
    struct create_request request = {
        .wait_seconds = GIVEN(0),
        .files = { &(struct pair){ "f", { contents, sizeof contents } }, 1 },
    };
    SET(world.stand_in, holds_starts, true);
    struct sandbox *first = create(world.one, request);
    sandbox_release(create(world.one, request));
    assert_int_equal(refusal_of(world.one, request), ERROR_BACKEND_UNAVAILABLE);
    sandbox_release(create(world.one, (struct create_request){ .wait_seconds = GIVEN(0) }));
    AWAIT(count_of(world.stand_in, LIVE) == 3);

    assert_int_equal(sandbox_destroy(first, true, NULL), 0);
    AWAIT(first->instance->references == 1);
    sandbox_release(first);
    sandbox_release(create(world.one, request));
}

static int mute_end = -1;

static struct stream *connect_to_mute(UNUSED struct stand_in *stand_in, UNUSED struct slot *slot)
{
    int ends[2];
    assert_int_equal(io_socketpair(SOCK_STREAM, ends), 0);
    mute_end = ends[1];
    return stream_from_socket(ends[0]);
}

TEST(a_change_does_not_wait_for_a_silent_guest_past_a_drain)
{
    scoped_world struct world world = world_open(1, "{}");
    scoped_box struct sandbox *box = create(world.one, (struct create_request){ 0 });
    instance_close_links(box->instance, 0, INT64_MAX);
    SET(world.stand_in, connect, connect_to_mute);
    core_drain(world.one->core, DEADLINE_NOW);
    assert_int_equal(sandbox_change(box, &(struct change_request){ 0 }, NULL), -ECANCELED);
    fd_close(&mute_end);
}

TEST(a_wildcard_does_not_open_another_registry)
{
    static const struct {
        const char *image;
        bool is_allowed;
    } cases[] = {
        { "eu.corp.test/team/task:1", true },
        { "other.test/eu.corp.test/task", false },
        { "python:3", true },
        { "python.other.test/task", false },
        { "other.test/a/b:open", true },
        { "python:5000/task", false },
    };
    scoped_world struct world world = { stand_in_new(connect_to_script) };
    world.stand_in->backend.has_images = true;
    world.replicas[0] =
        replica_open(world.stand_in, "allowed_images: ['*.corp.test/*', 'python*', '*:open']");

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scoped_box struct sandbox *box = NULL;
        struct create_request request = { "bash", .image = cases[i].image };
        int result = sandbox_create(&world.replicas[0]->caller, &request, &box, NULL);
        if (result != (cases[i].is_allowed ? 0 : -EPERM))
            fail_msg("%s: got %d", cases[i].image, result);
    }
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    log_configure(LOG_LEVEL_ERROR, false);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_capture_keeps_the_head_and_the_tail_however_it_is_fed),
        cmocka_unit_test(a_token_holds_on_any_replica_and_for_one_purpose),
        cmocka_unit_test(calls_share_one_connection),
        cmocka_unit_test(a_cut_call_is_told_what_the_backend_knows),
        cmocka_unit_test(a_bell_and_a_drain_cancel_a_call),
        cmocka_unit_test(the_server_ends_sandboxes_whose_guests_will_not),
        cmocka_unit_test(a_slow_start_is_finished_with_nobody_waiting_and_serves_any_replica),
        cmocka_unit_test(a_start_that_never_comes_is_given_up),
        cmocka_unit_test(a_replica_that_shuts_down_takes_its_unfinished_starts_along),
        cmocka_unit_test(a_sandbox_that_a_dead_replica_left_unclaimed_runs_nothing),
        cmocka_unit_test(quotas_and_names_hold_across_replicas),
        cmocka_unit_test(replicas_share_one_pool_and_leave_nothing_over),
        cmocka_unit_test(a_warm_sandbox_that_died_costs_the_caller_nothing),
        cmocka_unit_test(a_private_server_renews_its_leases),
        cmocka_unit_test(images_and_root_need_the_operators_leave),
        cmocka_unit_test(a_greeting_from_before_the_claim_is_no_sign_of_a_restart),
        cmocka_unit_test(a_guest_that_has_forgotten_its_claim_ends_the_sandbox),
        cmocka_unit_test(a_warm_sandboxs_connection_ages_while_it_waits),
        cmocka_unit_test(ending_a_full_tunnels_input_does_not_block),
        cmocka_unit_test(files_that_wait_for_a_start_are_held_within_max_buffered_mb),
        cmocka_unit_test(a_change_does_not_wait_for_a_silent_guest_past_a_drain),
        cmocka_unit_test(a_wildcard_does_not_open_another_registry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
