#include "support/settings.h"

#include "base/alloc.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

/* One setting, and where its value lives. */
struct field {
    const struct settings_group *group;
    const struct setting *setting;
    void *value;
};

/* Steps through every setting of every group, starting from a field that has only its group. */
static bool next_field(struct field *field)
{
    for (; field->group->table; field->group++, field->setting = NULL) {
        field->setting = field->setting ? field->setting + 1 : field->group->table;
        if (field->setting->key) {
            field->value = (char *)field->group->values + field->setting->offset;
            return true;
        }
    }
    return false;
}

static bool find_field(const struct settings_group *groups, const char *key, struct field *field)
{
    for (*field = (struct field){ .group = groups }; next_field(field);)
        if (strcmp(field->setting->key, key) == 0)
            return true;
    return false;
}

static void clear_field(const struct field *field)
{
    enum setting_type type = field->setting->type;
    if (type == SETTING_TEXT)
        free(MOVE(*(char **)field->value));
    else if (type == SETTING_LIST || type == SETTING_MAP)
        strings_clear(field->value);
}

static int set_bool(const struct field *field, const char *text, struct error *err)
{
    static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *(bool *)field->value = i % 2;
            return 0;
        }
    }
    return error_fail(err, ERROR_INVALID_REQUEST, "`%s` must be true or false, not \"%s\"",
                      field->setting->key, text);
}

static int set_number(const struct field *field, const char *text, struct error *err)
{
    const struct setting *setting = field->setting;
    bool whole = setting->type == SETTING_INTEGER;
    int64_t integer = 0;
    double number = 0;
    if (text_to_number(text, &number) < 0 || (whole && text_to_integer(text, &integer) < 0) ||
        number < setting->min || number > setting->max)
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "`%s` must be a %snumber from %.15g to %.15g, not \"%s\"", setting->key,
                          whole ? "whole " : "", setting->min, setting->max, text);
    if (whole)
        *(int64_t *)field->value = integer;
    else
        *(double *)field->value = number;
    return 0;
}

static int set_items(const struct field *field, const char *text, struct error *err)
{
    clear_field(field);
    for (struct slice rest = slice_of(text); rest.size > 0;) {
        struct slice item = slice_trim(slice_cut(&rest, ','));
        if (item.size == 0)
            continue;
        if (field->setting->type == SETTING_MAP && !memchr(item.data, '=', item.size))
            return error_fail(err, ERROR_INVALID_REQUEST, "`%s` takes KEY=VALUE, not \"%.*s\"",
                              field->setting->key, (int)item.size, item.data);
        strings_adopt(field->value, xmemdup(item.data, item.size));
    }
    return 0;
}

static int set_from_text(const struct field *field, const char *text, struct error *err)
{
    switch (field->setting->type) {
    case SETTING_BOOL:
        return set_bool(field, text, err);
    case SETTING_INTEGER:
    case SETTING_NUMBER:
        return set_number(field, text, err);
    case SETTING_TEXT:
        clear_field(field);
        *(char **)field->value = *text ? xstrdup(text) : NULL;
        return 0;
    case SETTING_LIST:
    case SETTING_MAP:
        return set_items(field, text, err);
    case SETTING_NODE:
        break;
    }
    return error_fail(err, ERROR_INVALID_REQUEST, "`%s` can only be set in the configuration file",
                      field->setting->key);
}

static int set_from_collection(const struct field *field, const struct node *node,
                               struct error *err)
{
    clear_field(field);
    for (const struct node *item = node->items; item < node->items + node->count; item++) {
        if (item->count > 0 || (item->key ? strchr(item->key, '=') != NULL : !item->text))
            return error_fail(err, ERROR_INVALID_REQUEST, "each item of `%s` must be plain text",
                              field->setting->key);
        if (item->key)
            strings_set(field->value, item->key, item->text ? item->text : "");
        else
            strings_add(field->value, item->text);
    }
    return 0;
}

static int set_from_node(const struct field *field, const struct node *node, struct error *err)
{
    enum setting_type type = field->setting->type;
    if (node->kind == NODE_NULL)
        return 0;
    if (type == SETTING_NODE) {
        *(const struct node **)field->value = node;
        return 0;
    }
    if (node->kind == NODE_SCALAR)
        return set_from_text(field, node->text, err);
    if (type == (node->kind == NODE_SEQUENCE ? SETTING_LIST : SETTING_MAP))
        return set_from_collection(field, node, err);

    const char *wanted = type == SETTING_LIST ? "a list" : "a single value";
    return error_fail(err, ERROR_INVALID_REQUEST, "`%s` must be %s", field->setting->key,
                      type == SETTING_MAP ? "a mapping" : wanted);
}

static int refuse_unknown(const struct settings_group *groups, const char *key, struct error *err)
{
    struct suggestion nearest = { .typed = key };
    for (struct field field = { .group = groups }; next_field(&field);)
        suggestion_offer(&nearest, field.setting->key);
    if (!nearest.best)
        return error_fail(err, ERROR_INVALID_REQUEST, "unknown key `%s`", key);
    return error_fail(err, ERROR_INVALID_REQUEST, "unknown key `%s`; did you mean `%s`?", key,
                      nearest.best);
}

static bool is_section(const struct settings_group *groups, const char *prefix)
{
    for (struct field field = { .group = groups }; next_field(&field);)
        if (text_starts_with(field.setting->key, prefix))
            return true;
    return false;
}

static int apply_section(const struct settings_group *groups, const char *prefix,
                         const struct node *section, struct error *err)
{
    if (section->kind != NODE_MAPPING && section->kind != NODE_NULL)
        return error_fail(err, ERROR_INVALID_REQUEST, "line %zu: expected `key: value` pairs",
                          section->line);

    for (size_t i = 0; i < section->count; i++) {
        const struct node *item = &section->items[i];
        scoped_free char *key = xformat("%s%s", prefix, item->key);
        scoped_free char *inner_prefix = xformat("%s.", key);
        struct field field;
        bool known = find_field(groups, key, &field);
        if (!known && is_section(groups, inner_prefix))
            TRY(apply_section(groups, inner_prefix, item, err));
        else if ((known ? set_from_node(&field, item, err) : refuse_unknown(groups, key, err)) < 0)
            return error_wrap(err, "line %zu", item->line);
    }
    return 0;
}

int settings_apply_document(const struct settings_group *groups, const struct node *mapping,
                            struct error *err)
{
    return mapping ? apply_section(groups, "", mapping, err) : 0;
}

void settings_apply_defaults(const struct settings_group *groups)
{
    for (struct field field = { .group = groups }; next_field(&field);)
        if (field.setting->initial && set_from_text(&field, field.setting->initial, NULL) < 0)
            abort(); /* The table contradicts itself. */
}

static char *variable_for(const char *key)
{
    char *name = xformat("SANDBOXED_%s", key);
    for (char *letter = name; *letter; letter++)
        *letter = (char)(*letter == '.' ? '_' : toupper((unsigned char)*letter));
    return name;
}

int settings_apply_environment(const struct settings_group *groups, struct error *err)
{
    for (struct field field = { .group = groups }; next_field(&field);) {
        scoped_free char *name = variable_for(field.setting->key);
        const char *text = getenv(name);
        if (text && *text && set_from_text(&field, text, err) < 0)
            return error_wrap(err, "%s", name);
    }
    return 0;
}

int settings_apply_text(const struct settings_group *groups, const char *key, const char *text,
                        struct error *err)
{
    struct field field;
    if (!find_field(groups, key, &field))
        return refuse_unknown(groups, key, err);
    return set_from_text(&field, text, err);
}

void settings_clear(const struct settings_group *groups)
{
    for (struct field field = { .group = groups }; next_field(&field);)
        clear_field(&field);
}
