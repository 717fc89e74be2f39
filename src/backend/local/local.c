#include "backend/local/local.h"

#include "backend/local/diagnosis.h"
#include "backend/local/launcher.h"
#include "backend/local/plan.h"
#include "backend/local/toolchain.h"
#include "base/alloc.h"
#include "base/text.h"
#include "support/crypto.h"
#include "support/thread.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <uthash.h>
#include <utlist.h>

#define PLAN_CEILING ((size_t)256 << 20)
#define EXPLAIN_PATIENCE_MS 5000
#define REMEMBER_ENDED_MS 600000

/* Files count as memory. With less than this left beside them, even `rm` would be killed. */
#define MEMORY_HEADROOM_MB 32

#define FIELD(name) offsetof(struct local_settings, name)

/* Nothing is assigned in the range that first_uid begins, and it stays below 2^31 with any pid. */
const struct setting local_settings_table[] = {
    { "local.mounts", SETTING_LIST, FIELD(mounts) },
    { "local.cache_directory", SETTING_TEXT, FIELD(cache_directory) },
    { "local.cgroups", SETTING_BOOL, FIELD(cgroups), "true" },
    { "local.pin_cpus", SETTING_BOOL, FIELD(pin_cpus), "false" },
    { "local.first_uid", SETTING_INTEGER, FIELD(first_uid), "1879048192", 1000, 2143289343 },
    { 0 },
};

struct box {
    struct record record; /* Its handle is the serial, in decimal. */
    uint64_t serial;
    int door;
    bool offered;
    struct ending ending;
    struct deadline forget_at; /* Once it has ended, unless it is destroyed first. */

    UT_hash_handle by_serial;
    UT_hash_handle by_id;
    struct box *prev, *next; /* Among the warm ones, while it has no id. */
};

struct local {
    struct backend backend;
    struct toolchains *toolchains;
    struct launcher *launcher; /* Never called under the lock: it calls back with its own held. */
    char signing_key[DIGEST_SIZE];

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t last_serial;
    struct box *boxes, *claimed, *warm;
};

static struct local *local_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct local, backend);
}

/* ---- The table, under the lock ---- */

static struct box *find_serial(const struct local *local, uint64_t serial)
{
    struct box *box;
    HASH_FIND(by_serial, local->boxes, &serial, sizeof serial, box);
    return box;
}

static struct box *find_record(const struct local *local, const struct record *record)
{
    return find_serial(local, strtoull(record->handle, NULL, 10));
}

static void file_box(struct local *local, struct box *box, const struct record *record)
{
    box->record = record_copy(record);
    if (record->id[0])
        HASH_ADD(by_id, local->claimed, record.id, strlen(record->id), box);
    else
        DL_APPEND(local->warm, box);
}

static void unfile_box(struct local *local, struct box *box)
{
    if (box->record.id[0])
        HASH_DELETE(by_id, local->claimed, box);
    else
        DL_DELETE(local->warm, box);
    record_clear(&box->record);
}

static void forget(struct local *local, struct box *box)
{
    unfile_box(local, box);
    HASH_DELETE(by_serial, local->boxes, box);
    fd_close(&box->door);
    free(box);
    pthread_cond_broadcast(&local->changed);
}

static bool is_running(const struct box *box)
{
    return box && box->record.status == SANDBOX_RUNNING;
}

static int report_gone(struct error *err)
{
    error_record(err, ERROR_SANDBOX_NOT_FOUND, 0, "there is no such sandbox");
    return -ENOENT;
}

/* ---- Endings ---- */

static struct ending read_obituary(const struct obituary *obituary)
{
    if (!obituary)
        return (struct ending){ ENDING_LOST, "the launcher was killed" };
    if (obituary->out_of_memory)
        return (struct ending){ ENDING_OUT_OF_MEMORY, "it was killed at its memory limit" };
    if (obituary->status == 0)
        return (struct ending){ ENDING_EXPIRED, "it expired" };

    struct ending ending = { .cause = ENDING_LOST };
    if (WIFSIGNALED(obituary->status))
        snprintf(ending.reason, sizeof ending.reason, "its first process was killed by signal %d",
                 WTERMSIG(obituary->status));
    else
        snprintf(ending.reason, sizeof ending.reason, "its first process exited with %d",
                 WEXITSTATUS(obituary->status));
    return ending;
}

static void on_obituary(const struct obituary *obituary, void *context)
{
    struct local *local = context;
    LOCK_SCOPE(&local->lock);
    if (obituary && !find_serial(local, obituary->serial))
        return; /* It saw its door close before the launcher could kill it. */

    struct box *box, *next;
    HASH_ITER(by_serial, local->boxes, box, next) {
        if (box->record.status == SANDBOX_ENDED) {
            if (deadline_passed(box->forget_at))
                forget(local, box);
        } else if (!obituary || obituary->serial == box->serial) {
            box->record.status = SANDBOX_ENDED;
            box->ending = read_obituary(obituary);
            box->forget_at = deadline_in_ms(REMEMBER_ENDED_MS);
            fd_close(&box->door);
        }
    }
    pthread_cond_broadcast(&local->changed);
}

static struct ending local_explain(struct backend *backend, const struct record *record)
{
    struct local *local = local_of(backend);
    struct deadline until = deadline_in_ms(EXPLAIN_PATIENCE_MS);
    LOCK_SCOPE(&local->lock);

    while (is_running(find_record(local, record)) &&
           condition_wait(&local->changed, &local->lock, until) == 0)
        continue;
    const struct box *box = find_record(local, record);
    return box ? box->ending : (struct ending){ ENDING_LOST, "it was destroyed" };
}

/* Gives the serial of the sandbox that it took out, or 0. */
static uint64_t withdraw(struct local *local, const struct record *record)
{
    LOCK_SCOPE(&local->lock);
    struct box *box = find_record(local, record);
    if (!box || (box->record.id[0] && !record->id[0]))
        return 0;

    uint64_t serial = box->serial;
    forget(local, box);
    return serial;
}

static int local_destroy(struct backend *backend, const struct record *record,
                         UNUSED struct error *err)
{
    struct local *local = local_of(backend);
    uint64_t serial = withdraw(local, record);
    if (serial)
        launcher_kill(local->launcher, serial);
    return 0;
}

/* ---- Beginnings ---- */

/* A box is in the table before it starts, so that no obituary can miss it. */
static uint64_t enter(struct local *local, struct record *record)
{
    LOCK_SCOPE(&local->lock);
    struct box *box = NEW(struct box);
    box->serial = ++local->last_serial;
    box->door = -1;

    snprintf(record->handle, sizeof record->handle, "%" PRIu64, box->serial);
    record->status = SANDBOX_STARTING;
    HASH_ADD(by_serial, local->boxes, serial, sizeof box->serial, box);
    file_box(local, box, record);
    return box->serial;
}

static int set_running(struct local *local, struct record *record, int *door, struct error *err)
{
    LOCK_SCOPE(&local->lock);
    struct box *box = find_record(local, record);
    if (!box || box->record.status == SANDBOX_ENDED)
        return error_fail(err, ERROR_BACKEND_UNAVAILABLE, "the sandbox ended as it started: %s",
                          box ? box->ending.reason : "it was destroyed");

    box->door = MOVE_FD(*door);
    box->record.status = record->status = SANDBOX_RUNNING;
    pthread_cond_broadcast(&local->changed);
    return 0;
}

/* A limit on processes holds without its controller too, as RLIMIT_NPROC. */
static int find_enforced(struct local *local, struct enforced *out, struct error *err)
{
    int controllers = launcher_check(local->launcher, err);
    TRY(controllers);
    *out = (struct enforced){
        .memory = controllers & CONTROLLER_MEMORY,
        .cpus = controllers & CONTROLLER_CPU,
        .processes = true,
        .disk = true,
        .network = true,
    };
    return 0;
}

/* A start takes a few milliseconds, so it is waited for here. */
static int local_create(struct backend *backend, struct record *record, struct error *err)
{
    struct local *local = local_of(backend);
    scoped_strings struct strings environment = { 0 };
    toolchains_environment(local->toolchains, record->shape.language, &environment);
    TRY(find_enforced(local, &record->enforced, err));

    uint64_t serial = enter(local, record);
    scoped_fd int door =
        launcher_start(local->launcher, serial, &record->shape.limits, &environment, err);
    int result = door < 0 ? door : set_running(local, record, &door, err);
    if (result < 0) {
        withdraw(local, record);
        launcher_kill(local->launcher, serial);
    }
    return result;
}

static int local_await(struct backend *backend, struct record *record, struct deadline until,
                       struct error *err)
{
    struct local *local = local_of(backend);
    LOCK_SCOPE(&local->lock);

    const struct box *box;
    while ((box = find_record(local, record)) && box->record.status == SANDBOX_STARTING)
        if (condition_wait(&local->changed, &local->lock, until) < 0)
            return error_set(err, ETIMEDOUT, "wait for the sandbox to start");
    if (!is_running(box))
        return report_gone(err);
    record->status = SANDBOX_RUNNING;
    return 0;
}

static int local_offer(struct backend *backend, const struct record *warm, struct error *err)
{
    struct local *local = local_of(backend);
    LOCK_SCOPE(&local->lock);
    struct box *box = find_record(local, warm);
    if (!is_running(box))
        return report_gone(err);
    box->offered = true;
    return 0;
}

static int local_claim(struct backend *backend, struct record *record, struct error *err)
{
    struct local *local = local_of(backend);
    LOCK_SCOPE(&local->lock);

    struct box *box;
    DL_FOREACH(local->warm, box) {
        if (!box->offered || !is_running(box) || !shape_equal(&box->record.shape, &record->shape))
            continue;
        memcpy(record->handle, box->record.handle, sizeof record->handle);
        record->status = SANDBOX_RUNNING;
        record->enforced = box->record.enforced;
        unfile_box(local, box);
        file_box(local, box, record);
        return 0;
    }
    return report_gone(err);
}

/* ---- Living sandboxes ---- */

static int local_update(struct backend *backend, const struct record *record, struct error *err)
{
    struct local *local = local_of(backend);
    LOCK_SCOPE(&local->lock);
    struct box *box = find_record(local, record);
    if (!box)
        return report_gone(err);
    box->record.expires_at_ms = record->expires_at_ms;
    box->record.idle_timeout_ms = record->idle_timeout_ms;
    return 0;
}

static int local_find(struct backend *backend, const char *id, struct record *out,
                      struct error *err)
{
    struct local *local = local_of(backend);
    LOCK_SCOPE(&local->lock);
    struct box *box;
    HASH_FIND(by_id, local->claimed, id, strlen(id), box);
    if (!box)
        return report_gone(err);
    *out = record_copy(&box->record);
    return 0;
}

static int local_list(struct backend *backend, UNUSED bool fresh, record_visitor *visit,
                      void *context, UNUSED struct error *err)
{
    struct local *local = local_of(backend);
    LOCK_SCOPE(&local->lock);
    for (const struct box *box = local->claimed; box; box = box->by_id.next)
        if (box->record.status != SANDBOX_ENDED)
            visit(&box->record, context);
    return 0;
}

static void local_list_warm(struct backend *backend, record_visitor *visit, void *context)
{
    struct local *local = local_of(backend);
    LOCK_SCOPE(&local->lock);
    for (const struct box *box = local->warm; box; box = box->next)
        if (box->record.status != SANDBOX_ENDED)
            visit(&box->record, context);
}

/* A copy, since a guest that does not answer its door must not hold up the table. */
static int copy_door(struct local *local, const struct record *record, struct error *err)
{
    LOCK_SCOPE(&local->lock);
    const struct box *box = find_record(local, record);
    if (!is_running(box))
        return report_gone(err);
    int door = fcntl(box->door, F_DUPFD_CLOEXEC, 0);
    return door < 0 ? error_set(err, errno, "reach the sandbox") : door;
}

static int local_dial(struct backend *backend, const struct record *record, struct deadline until,
                      struct stream **out, struct error *err)
{
    scoped_fd int door = copy_door(local_of(backend), record, err);
    TRY(door);
    int connection = door_connect(door, until, err);
    TRY(connection);
    *out = stream_from_socket(connection);
    return 0;
}

/* ---- The backend ---- */

static int local_check(struct backend *backend, struct error *err)
{
    TRY(launcher_check(local_of(backend)->launcher, err));
    return 0;
}

static int local_check_language(struct backend *backend, const char *language, struct error *err)
{
    return toolchains_check(local_of(backend)->toolchains, language, err);
}

static void local_fit_limits(UNUSED struct backend *backend, struct limits *limits)
{
    limits->disk_mb = MAX(MIN(limits->disk_mb, limits->memory_mb - MEMORY_HEADROOM_MB), 1);
}

static void local_close(struct backend *backend)
{
    struct local *local = local_of(backend);
    if (local->launcher)
        launcher_close(local->launcher);

    struct box *box, *next;
    HASH_ITER(by_serial, local->boxes, box, next)
        forget(local, box);
    pthread_cond_destroy(&local->changed);
    pthread_mutex_destroy(&local->lock);
    free(local);
}

DEFINE_SCOPED(struct backend *, local_close)

static const struct backend_ops local_ops = {
    .create = local_create,
    .await = local_await,
    .offer = local_offer,
    .claim = local_claim,
    .update = local_update,
    .find = local_find,
    .list = local_list,
    .list_warm = local_list_warm,
    .dial = local_dial,
    .explain = local_explain,
    .destroy = local_destroy,
    .check = local_check,
    .check_language = local_check_language,
    .fit_limits = local_fit_limits,
    .close = local_close,
};

static int open_launcher(struct local *local, const struct local_settings *settings,
                         struct error *err)
{
    scoped_value(host_view_clear) struct host_view view = { 0 };
    scoped_buffer struct buffer plan = BUFFER(PLAN_CEILING);
    toolchains_expose(local->toolchains, &view);
    TRY(plan_write(&plan, settings, &view, err));
    TRY(launcher_open(buffer_slice(&plan), on_obituary, local, &local->launcher, err));

    /* Some refusals show only in a sandbox, and the operator should hear of them now. The guest
     * leaves when its door closes. */
    static const struct limits trial = { .memory_mb = 64, .cpus = 1, .processes = 8, .disk_mb = 1 };
    scoped_fd int door = launcher_start(local->launcher, 0, &trial, &(struct strings){ 0 }, err);
    TRY(door);
    return find_enforced(local, &local->backend.enforced, err);
}

int local_backend_open(const struct local_settings *settings, struct toolchains *toolchains,
                       struct backend **out, struct error *err)
{
    struct utsname system;
    if (uname(&system) == 0)
        TRY(check_kernel_version(system.release, err));

    struct local *local = NEW(struct local);
    scoped(local_close) struct backend *backend = &local->backend;
    *backend = (struct backend){
        .ops = &local_ops,
        .name = "local",
        .default_namespace = "default",
        .signing_key = { local->signing_key, sizeof local->signing_key },
    };
    local->toolchains = toolchains;
    random_bytes(local->signing_key, sizeof local->signing_key);
    pthread_mutex_init(&local->lock, NULL);
    condition_init(&local->changed);

    TRY(open_launcher(local, settings, err));
    *out = MOVE(backend);
    return 0;
}
