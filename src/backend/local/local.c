#include "backend/local/local.h"

#include "backend/local/diagnosis.h"
#include "backend/local/launcher.h"
#include "backend/local/plan.h"
#include "backend/local/table.h"
#include "backend/local/toolchain.h"
#include "base/alloc.h"
#include "support/crypto.h"

#include <sys/utsname.h>

#define PLAN_CEILING ((size_t)256 << 20)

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

struct local {
    struct table table;
    struct toolchains *toolchains;
    struct launcher *launcher;
    char signing_key[DIGEST_SIZE];
};

static struct local *local_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct local, table.backend);
}

static int local_destroy(struct backend *backend, const struct record *record,
                         UNUSED struct error *err)
{
    struct local *local = local_of(backend);
    uint64_t serial = table_withdraw(&local->table, record);
    if (serial)
        launcher_kill(local->launcher, serial);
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

    uint64_t serial = table_enter(&local->table, record);
    scoped_fd int door =
        launcher_start(local->launcher, serial, &record->shape.limits, &environment, err);
    int result = door < 0 ? door : table_set_running(&local->table, record, &door, err);
    if (result < 0) {
        table_withdraw(&local->table, record);
        launcher_kill(local->launcher, serial);
    }
    return result;
}

static int local_dial(struct backend *backend, const struct record *record, struct deadline until,
                      struct stream **out, struct error *err)
{
    scoped_fd int door = table_copy_door(&local_of(backend)->table, record, err);
    TRY(door);
    int connection = door_connect(door, until, err);
    TRY(connection);
    *out = stream_from_socket(connection);
    return 0;
}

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
    table_clear(&local->table);
    free(local);
}

DEFINE_SCOPED(struct backend *, local_close)

static const struct backend_ops local_ops = {
    .create = local_create,
    .await = table_await,
    .offer = table_offer,
    .claim = table_claim,
    .update = table_update,
    .find = table_find,
    .list = table_list,
    .list_warm = table_list_warm,
    .dial = local_dial,
    .explain = table_explain,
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
    TRY(launcher_open(buffer_slice(&plan), table_on_obituary, &local->table, &local->launcher,
                      err));

    /* Some refusals show only in a sandbox, and the operator should hear of them now. The guest
     * leaves when its door closes. */
    static const struct limits trial = { .memory_mb = 64, .cpus = 1, .processes = 8, .disk_mb = 1 };
    scoped_fd int door = launcher_start(local->launcher, 0, &trial, &(struct strings){ 0 }, err);
    TRY(door);
    return find_enforced(local, &local->table.backend.enforced, err);
}

int local_backend_open(const struct local_settings *settings, struct toolchains *toolchains,
                       struct backend **out, struct error *err)
{
    struct utsname system;
    if (uname(&system) == 0)
        TRY(check_kernel_version(system.release, err));

    struct local *local = NEW(struct local);
    scoped(local_close) struct backend *backend = &local->table.backend;
    *backend = (struct backend){
        .ops = &local_ops,
        .name = "local",
        .default_namespace = "default",
        .signing_key = { local->signing_key, sizeof local->signing_key },
    };
    local->toolchains = toolchains;
    random_bytes(local->signing_key, sizeof local->signing_key);
    table_init(&local->table);

    TRY(open_launcher(local, settings, err));
    *out = MOVE(backend);
    return 0;
}
