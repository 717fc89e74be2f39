#include "backend/local/table.h"

#include "base/alloc.h"
#include "support/thread.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <uthash.h>
#include <utlist.h>

#define EXPLAIN_PATIENCE_MS 5000
#define REMEMBER_ENDED_MS 600000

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

static struct table *table_of(struct backend *backend)
{
    return CONTAINER_OF(backend, struct table, backend);
}

void table_init(struct table *table)
{
    pthread_mutex_init(&table->lock, NULL);
    condition_init(&table->changed);
}

/* ---- Under the lock ---- */

static struct box *find_serial(const struct table *table, uint64_t serial)
{
    struct box *box;
    HASH_FIND(by_serial, table->boxes, &serial, sizeof serial, box);
    return box;
}

static struct box *find_record(const struct table *table, const struct record *record)
{
    return find_serial(table, strtoull(record->handle, NULL, 10));
}

static void file_box(struct table *table, struct box *box, const struct record *record)
{
    box->record = record_copy(record);
    if (record->id[0])
        HASH_ADD(by_id, table->claimed, record.id, strlen(record->id), box);
    else
        DL_APPEND(table->warm, box);
}

static void unfile_box(struct table *table, struct box *box)
{
    if (box->record.id[0])
        HASH_DELETE(by_id, table->claimed, box);
    else
        DL_DELETE(table->warm, box);
    record_clear(&box->record);
}

static void forget(struct table *table, struct box *box)
{
    unfile_box(table, box);
    HASH_DELETE(by_serial, table->boxes, box);
    fd_close(&box->door);
    free(box);
    pthread_cond_broadcast(&table->changed);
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

/* ---- Beginnings ---- */

uint64_t table_enter(struct table *table, struct record *record)
{
    LOCK_SCOPE(&table->lock);
    struct box *box = NEW(struct box);
    box->serial = ++table->last_serial;
    box->door = -1;

    snprintf(record->handle, sizeof record->handle, "%" PRIu64, box->serial);
    record->status = SANDBOX_STARTING;
    HASH_ADD(by_serial, table->boxes, serial, sizeof box->serial, box);
    file_box(table, box, record);
    return box->serial;
}

int table_set_running(struct table *table, struct record *record, int *door, struct error *err)
{
    LOCK_SCOPE(&table->lock);
    struct box *box = find_record(table, record);
    if (!box || box->record.status == SANDBOX_ENDED)
        return error_fail(err, ERROR_BACKEND_UNAVAILABLE, "the sandbox ended as it started: %s",
                          box ? box->ending.reason : "it was destroyed");

    box->door = MOVE_FD(*door);
    box->record.status = record->status = SANDBOX_RUNNING;
    pthread_cond_broadcast(&table->changed);
    return 0;
}

int table_await(struct backend *backend, struct record *record, struct deadline until,
                struct error *err)
{
    struct table *table = table_of(backend);
    LOCK_SCOPE(&table->lock);

    const struct box *box;
    while ((box = find_record(table, record)) && box->record.status == SANDBOX_STARTING)
        if (condition_wait(&table->changed, &table->lock, until) < 0)
            return error_set(err, ETIMEDOUT, "wait for the sandbox to start");
    if (!is_running(box))
        return report_gone(err);
    record->status = SANDBOX_RUNNING;
    return 0;
}

int table_offer(struct backend *backend, const struct record *warm, struct error *err)
{
    struct table *table = table_of(backend);
    LOCK_SCOPE(&table->lock);
    struct box *box = find_record(table, warm);
    if (!is_running(box))
        return report_gone(err);
    box->offered = true;
    return 0;
}

int table_claim(struct backend *backend, struct record *record, struct error *err)
{
    struct table *table = table_of(backend);
    LOCK_SCOPE(&table->lock);

    struct box *box;
    DL_FOREACH(table->warm, box) {
        if (!box->offered || !is_running(box) || !shape_equal(&box->record.shape, &record->shape))
            continue;
        memcpy(record->handle, box->record.handle, sizeof record->handle);
        record->status = SANDBOX_RUNNING;
        record->enforced = box->record.enforced;
        unfile_box(table, box);
        file_box(table, box, record);
        return 0;
    }
    return report_gone(err);
}

/* ---- Living sandboxes ---- */

int table_update(struct backend *backend, const struct record *record, struct error *err)
{
    struct table *table = table_of(backend);
    LOCK_SCOPE(&table->lock);
    struct box *box = find_record(table, record);
    if (!box)
        return report_gone(err);
    box->record.expires_at_ms = record->expires_at_ms;
    box->record.idle_timeout_ms = record->idle_timeout_ms;
    return 0;
}

int table_find(struct backend *backend, const char *id, UNUSED bool fresh, struct record *out,
               struct error *err)
{
    struct table *table = table_of(backend);
    LOCK_SCOPE(&table->lock);
    struct box *box;
    HASH_FIND(by_id, table->claimed, id, strlen(id), box);
    if (!box)
        return report_gone(err);
    *out = record_copy(&box->record);
    return 0;
}

int table_list(struct backend *backend, UNUSED bool fresh, record_visitor *visit, void *context,
               UNUSED struct error *err)
{
    struct table *table = table_of(backend);
    LOCK_SCOPE(&table->lock);
    for (const struct box *box = table->claimed; box; box = box->by_id.next)
        if (box->record.status != SANDBOX_ENDED)
            visit(&box->record, context);
    return 0;
}

void table_list_warm(struct backend *backend, record_visitor *visit, void *context)
{
    struct table *table = table_of(backend);
    LOCK_SCOPE(&table->lock);
    for (const struct box *box = table->warm; box; box = box->next)
        if (box->record.status != SANDBOX_ENDED)
            visit(&box->record, context);
}

int table_copy_door(struct table *table, const struct record *record, struct error *err)
{
    LOCK_SCOPE(&table->lock);
    const struct box *box = find_record(table, record);
    if (!is_running(box))
        return report_gone(err);
    int door = fcntl(box->door, F_DUPFD_CLOEXEC, 0);
    return door < 0 ? error_set(err, errno, "reach the sandbox") : door;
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

void table_on_obituary(const struct obituary *obituary, void *context)
{
    struct table *table = context;
    LOCK_SCOPE(&table->lock);
    if (obituary && !find_serial(table, obituary->serial))
        return; /* It saw its door close before the launcher could kill it. */

    struct box *box, *next;
    HASH_ITER(by_serial, table->boxes, box, next) {
        if (box->record.status == SANDBOX_ENDED) {
            if (deadline_passed(box->forget_at))
                forget(table, box);
        } else if (!obituary || obituary->serial == box->serial) {
            box->record.status = SANDBOX_ENDED;
            box->ending = read_obituary(obituary);
            box->forget_at = deadline_in_ms(REMEMBER_ENDED_MS);
            fd_close(&box->door);
        }
    }
    pthread_cond_broadcast(&table->changed);
}

struct ending table_explain(struct backend *backend, const struct record *record)
{
    struct table *table = table_of(backend);
    struct deadline until = deadline_in_ms(EXPLAIN_PATIENCE_MS);
    LOCK_SCOPE(&table->lock);

    while (is_running(find_record(table, record)) &&
           condition_wait(&table->changed, &table->lock, until) == 0)
        continue;
    const struct box *box = find_record(table, record);
    return box ? box->ending : (struct ending){ ENDING_LOST, "it was destroyed" };
}

uint64_t table_withdraw(struct table *table, const struct record *record)
{
    LOCK_SCOPE(&table->lock);
    struct box *box = find_record(table, record);
    if (!box || (box->record.id[0] && !record->id[0]))
        return 0;

    uint64_t serial = box->serial;
    forget(table, box);
    return serial;
}

void table_clear(struct table *table)
{
    struct box *box, *next;
    HASH_ITER(by_serial, table->boxes, box, next)
        forget(table, box);
    pthread_cond_destroy(&table->changed);
    pthread_mutex_destroy(&table->lock);
}
