/* Settings described by tables. Each module owns a struct and the table for it; the command line
 * gathers them and applies the defaults, the file, the environment and the flags, in that order.
 *
 * The key "pool.size" is `pool: {size: …}` in the file and SANDBOXED_POOL_SIZE in the environment.
 */
#pragma once

#include "base/strings.h"
#include "support/document.h"

#include <stdint.h>

enum setting_type {
    SETTING_BOOL,    /* bool */
    SETTING_INTEGER, /* int64_t, within min and max */
    SETTING_NUMBER,  /* double, within min and max */
    SETTING_TEXT,    /* char *, NULL when unset or empty */
    SETTING_LIST,    /* struct strings; as text, separated by commas */
    SETTING_MAP,     /* struct strings of KEY=VALUE; as text, separated by commas */
    SETTING_NODE,    /* const struct node *, borrowed from the document; from the file only */
};

/* A table ends with a row of zeroes. */
struct setting {
    const char *key;
    enum setting_type type;
    size_t offset;
    const char *initial; /* The default, as it would be typed. NULL leaves the field alone. */
    double min, max;
};

/* A table, and the struct that it describes. A list of groups ends with one of zeroes. */
struct settings_group {
    const struct setting *table;
    void *values;
};

void settings_apply_defaults(const struct settings_group *groups);

/* An unknown key is an error with its line and the nearest known key. */
int settings_apply_document(const struct settings_group *groups, const struct node *mapping,
                            struct error *err);
int settings_apply_environment(const struct settings_group *groups, struct error *err);
int settings_apply_text(const struct settings_group *groups, const char *key, const char *text,
                        struct error *err);

/* Frees the text, lists and maps. */
void settings_clear(const struct settings_group *groups);
