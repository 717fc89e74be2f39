#include "backend/kubernetes/cluster.h"

#include "base/alloc.h"
#include "base/text.h"
#include "support/json.h"

#include <inttypes.h>
#include <stdio.h>

#define REFILL_DELAY_MS 100
#define EXPLAIN_TIMEOUT_MS 20000
#define EXPLAIN_STEP_MS 1000

/* Refuses what is known to be in vain; what is still unknown, `await` and `dial` wait for. */
static int admit(struct cluster *cluster, const struct shape *shape, struct error *err)
{
    const struct strings *allowed = &cluster->namespaces;
    if (!is_object_name(shape->namespace))
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "namespace must be up to 63 lower-case letters, digits and hyphens");
    if (!strings_contain(allowed, shape->namespace) && !strings_contain(allowed, ALL_NAMESPACES)) {
        scoped_free char *names = strings_join(allowed, ", ");
        return error_fail(err, ERROR_FORBIDDEN,
                          "this server does not use the namespace \"%s\"; choose from %s, or have "
                          "it added to kubernetes.namespaces",
                          shape->namespace, names);
    }
    if (!shape->image)
        return error_fail(err, ERROR_UNSUPPORTED_LANGUAGE,
                          "%s has no image; set runtimes.%s.image in the configuration",
                          shape->language, shape->language);

    int result = network_check(cluster->network, shape, DEADLINE_NOW, err);
    return result == -ETIMEDOUT ? 0 : result;
}

static struct record view(struct cluster *cluster, const struct entry *entry)
{
    struct record record = entry->pod.record;
    record.enforced.network = network_is_closed(cluster->network, record.shape.namespace);
    return record;
}

static void fill_in(struct cluster *cluster, struct record *record)
{
    LOCK_SCOPE(&cluster->store->lock);
    const struct entry *entry = store_by_name(cluster->store, record->handle);
    if (entry) {
        record->status = entry->pod.record.status;
        record->enforced = view(cluster, entry).enforced;
    }
}

int sandboxes_create(struct backend *backend, struct record *record, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    TRY(admit(cluster, &record->shape, err));

    if (*record->id) {
        text_copy(record->handle, sizeof record->handle, record->id);
    } else {
        /* The request that has just emptied this place gets the cluster to itself for a moment. */
        client_pause(cluster->client, REFILL_DELAY_MS);
        char token[11];
        snprintf(record->handle, sizeof record->handle, "warm-%s", random_token(token, 10));
    }
    TRY(launch_pod(cluster, record, *record->id ? STAGE_CLAIMED : STAGE_WARMING, "sandbox", err));
    fill_in(cluster, record);
    record->status = SANDBOX_STARTING;
    return 0;
}

int sandboxes_await(struct backend *backend, struct record *record, struct deadline until,
                    struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    struct pod_status status;
    TRY(await_pod(cluster, record, until, &status, err));
    TRY(network_check(cluster->network, &record->shape, until, err));
    fill_in(cluster, record);
    return 0;
}

static int patch_metadata(struct cluster *cluster, const struct record *record, json_t *metadata,
                          struct error *err)
{
    scoped_json json_t *patch = json_pack("{so}", "metadata", metadata);
    struct call call = { VERB_PATCH, RESOURCE_PODS, record->shape.namespace, record->handle,
                         patch };
    return store_call(cluster->store, &call, err);
}

/* Only if the pod is still as we know it, so that an offer sent twice cannot undo a claim. With no
 * managedFields the API server stops tracking who owns each field, which is much of a write's cost.
 */
static int try_offer(struct cluster *cluster, const struct record *warm, struct error *err)
{
    uint64_t version;
    {
        LOCK_SCOPE(&cluster->store->lock);
        const struct entry *entry = store_by_name(cluster->store, warm->handle);
        if (!entry_is_alive(entry))
            return unavailable(err, "the warm pod %s has ended", warm->handle);
        if (entry->pod.stage != STAGE_WARMING)
            return 0;
        version = entry->pod.version;
    }
    json_t *metadata =
        json_pack("{so s{ss} s[{}]}", "resourceVersion", json_sprintf("%" PRIu64, version),
                  "labels", LABEL_STAGE, stage_names[STAGE_OFFERED], "managedFields");
    return patch_metadata(cluster, warm, metadata, err);
}

int sandboxes_offer(struct backend *backend, const struct record *warm, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    int result;
    while ((result = try_offer(cluster, warm, err)) == -EEXIST)
        TRY(store_read_pod(cluster->store, warm, err));
    return result;
}

static bool is_warm(const struct cluster *cluster, const struct entry *entry)
{
    return entry_is_alive(entry) && !entry->is_taken && entry->pod.stage <= STAGE_OFFERED &&
           text_equal(entry->pod.blueprint, cluster->blueprint.id);
}

/* Our own come first: we are connected to them, and the other replicas will try theirs. */
static uint64_t take_offered(struct cluster *cluster, struct record *record)
{
    struct entry *best = NULL;
    LOCK_SCOPE(&cluster->store->lock);
    FOR_EACH_ENTRY(entry, cluster->store)
    if (is_warm(cluster, entry) && entry->pod.stage == STAGE_OFFERED &&
        entry->pod.status.is_running && shape_equal(&entry->pod.record.shape, &record->shape) &&
        (!best || entry->was_made_here > best->was_made_here))
        best = entry;
    if (!best)
        return 0;
    best->is_taken = true;
    text_copy(record->handle, sizeof record->handle, best->pod.record.handle);
    return best->pod.version;
}

/* Gives whether the pod now has the record's id. */
static bool release(struct cluster *cluster, const struct record *record)
{
    LOCK_SCOPE(&cluster->store->lock);
    struct entry *entry = store_by_name(cluster->store, record->handle);
    if (entry)
        entry->is_taken = false;
    return entry && text_equal(entry->pod.record.id, record->id);
}

int sandboxes_claim(struct backend *backend, struct record *record, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    TRY(admit(cluster, &record->shape, err));

    /* A warm pod is already connected, so neither `await` nor `dial` would hold its code back. */
    if (!cluster->settings->allow_unenforced_network &&
        network_check(cluster->network, &record->shape, DEADLINE_NOW, NULL) < 0)
        return error_fail(err, ERROR_NOT_FOUND, "no warm pod is known to be closed");

    for (uint64_t version; (version = take_offered(cluster, record));) {
        json_t *metadata = blueprint_metadata(&cluster->blueprint, record, STAGE_CLAIMED);
        json_object_set_new(metadata, "resourceVersion", json_sprintf("%" PRIu64, version));
        int result = patch_metadata(cluster, record, metadata, err);

        /* The winner may be another replica, or our own attempt whose answer was lost. */
        if (result == -EEXIST)
            result = store_read_pod(cluster->store, record, err);
        if (release(cluster, record)) {
            fill_in(cluster, record);
            return 0;
        }
        *record->handle = '\0';
        if (result < 0 && result != -ENOENT)
            return result;
    }
    return error_fail(err, ERROR_NOT_FOUND, "no warm pod has this shape");
}

int sandboxes_update(struct backend *backend, const struct record *record, struct error *err)
{
    json_t *metadata =
        json_pack("{s{so}}", "annotations", ANNOTATION_RECORD, pod_encode_record(record));
    int result = patch_metadata(CLUSTER_OF(backend), record, metadata, err);
    if (result == -ENOENT)
        return error_fail(err, ERROR_SANDBOX_NOT_FOUND, "the pod of %s was deleted", record->id);
    return result;
}

/* Gives -EAGAIN for an id that the cache has never heard of. */
static int find_cached(struct cluster *cluster, const char *id, struct record *out)
{
    LOCK_SCOPE(&cluster->store->lock);
    const struct entry *entry = store_by_id(cluster->store, id);
    if (!entry || entry->is_doomed)
        return entry ? -ENOENT : -EAGAIN;
    struct record record = view(cluster, entry);
    *out = record_copy(&record);
    return 0;
}

int sandboxes_find(struct backend *backend, const char *id, bool fresh, struct record *out,
                   struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    int result = fresh && backend->is_shared ? -EAGAIN : find_cached(cluster, id, out);
    if (result == -EAGAIN && backend->is_shared && is_object_name(id)) {
        TRY(store_read_id(cluster->store, id, err));
        result = find_cached(cluster, id, out);
    }
    return result < 0 ? error_fail(err, ERROR_SANDBOX_NOT_FOUND, "no pod has the id %s", id) : 0;
}

int sandboxes_list(struct backend *backend, bool fresh, record_visitor *visit, void *context,
                   struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    if (fresh && backend->is_shared)
        TRY(store_read_all(cluster->store, err));

    LOCK_SCOPE(&cluster->store->lock);
    FOR_EACH_ENTRY(entry, cluster->store)
    {
        if (entry_is_alive(entry) && entry->pod.stage == STAGE_CLAIMED) {
            struct record record = view(cluster, entry);
            visit(&record, context);
        }
    }
    return 0;
}

void sandboxes_list_warm(struct backend *backend, record_visitor *visit, void *context)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    LOCK_SCOPE(&cluster->store->lock);
    FOR_EACH_ENTRY(entry, cluster->store)
    {
        if (is_warm(cluster, entry)) {
            struct record record = view(cluster, entry);
            visit(&record, context);
        }
    }
}

int sandboxes_dial(struct backend *backend, const struct record *record, struct deadline until,
                   struct stream **out, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    if (!cluster->settings->allow_unenforced_network)
        TRY(network_check(cluster->network, &record->shape, until, err));
    return dial_guest(cluster, record, cluster->dials_addresses, until, out, err);
}

static struct ending await_ending(struct store *store, const char *name, struct deadline until)
{
    LOCK_SCOPE(&store->lock);
    do {
        const struct entry *entry = store_by_name(store, name);
        if (!entry)
            return (struct ending){ ENDING_LOST, "its pod was deleted" };
        const struct pod_status *status = &entry->pod.status;
        if (status->ending.cause)
            return status->ending;
        if (entry->is_doomed)
            return (struct ending){ ENDING_LOST, "it was destroyed" };
        if (status->crash.cause && (!status->is_running || !deadline_passed(entry->crash_is_news)))
            return status->crash;
    } while (condition_wait(&store->changed, &store->lock, until) == 0);
    return (struct ending){ ENDING_NONE };
}

/* The kubelet takes a second or more to report a death. Meanwhile only the guest's own answer can
 * show that just the connection was cut. */
struct ending sandboxes_explain(struct backend *backend, const struct record *record)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    struct deadline until = deadline_in_ms(EXPLAIN_TIMEOUT_MS);
    struct ending ending = await_ending(cluster->store, record->handle, deadline_in_ms(50));
    while (!ending.cause && !deadline_passed(until) && !client_is_stopped(cluster->client)) {
        bool is_silent = guest_is_silent(cluster, record, deadline_in_ms(2 * EXPLAIN_STEP_MS));
        store_read_pod(cluster->store, record, NULL);
        ending = await_ending(cluster->store, record->handle,
                              is_silent ? deadline_in_ms(EXPLAIN_STEP_MS) : DEADLINE_NOW);
        if (!is_silent)
            break;
    }
    return ending;
}

int sandboxes_destroy(struct backend *backend, const struct record *record, struct error *err)
{
    struct cluster *cluster = CLUSTER_OF(backend);
    {
        LOCK_SCOPE(&cluster->store->lock);
        struct entry *entry = store_by_name(cluster->store, record->handle);
        if (!entry || (!*record->id && (entry->is_taken || entry->pod.stage == STAGE_CLAIMED)))
            return 0;

        /* Other replicas learn of it only from the cluster. */
        if (!*record->id || !backend->is_shared || entry->pod.status.is_deleted) {
            janitor_doom(cluster, entry);
            return 0;
        }
    }
    TRY(delete_pod(cluster, record->shape.namespace, record->handle, 0, err));
    LOCK_SCOPE(&cluster->store->lock);
    janitor_doom(cluster, store_by_name(cluster->store, record->handle));
    return 0;
}
