/* Values in E2B's requests. Null is absent, and a failure names the field. */
#pragma once

#include "core/caller.h"
#include "support/json.h"

/* `path` is as json_at takes it. Each leaves *out alone where the value is absent. */
int value_text(const json_t *object, const char *path, const char **out, struct error *err);
int value_amount(const json_t *object, const char *path, struct amount *out, struct error *err);
int value_pairs(const json_t *object, const char *path, struct pairs *out, struct error *err);

/* Text that must be there, and not empty. */
int value_required(const json_t *object, const char *path, const char **out, struct error *err);

/* Whether it holds anything but null, false, zero and what is empty. */
bool value_is_set(const json_t *value);

/* Reads the `metadata` filter of a list: a query string whose keys and values were escaped twice.
 */
int value_metadata_filter(const char *query, json_t **out, struct error *err);
