#include "api/e2b/values.h"

#include "base/text.h"

static json_t *present(const json_t *object, const char *path)
{
    json_t *value = json_at(object, path);
    return json_is_null(value) ? NULL : value;
}

int value_text(const json_t *object, const char *path, const char **out, struct error *err)
{
    const json_t *value = present(object, path);
    if (value && !json_text(value))
        return error_fail(err, ERROR_INVALID_REQUEST, "%s must be a string without NUL", path);
    if (value)
        *out = json_text(value);
    return 0;
}

int value_required(const json_t *object, const char *path, const char **out, struct error *err)
{
    *out = "";
    TRY(value_text(object, path, out, err));
    return **out ? 0 : error_fail(err, ERROR_INVALID_REQUEST, "%s is required", path);
}

int value_amount(const json_t *object, const char *path, struct amount *out, struct error *err)
{
    const json_t *value = present(object, path);
    if (value && !json_is_number(value))
        return error_fail(err, ERROR_INVALID_REQUEST, "%s must be a number", path);
    if (value)
        *out = GIVEN(json_number_value(value));
    return 0;
}

int value_pairs(const json_t *object, const char *path, struct pairs *out, struct error *err)
{
    json_t *map = present(object, path), *value = NULL;
    const char *key = NULL;
    if (map && !json_is_object(map))
        return error_fail(err, ERROR_INVALID_REQUEST, "%s must be an object", path);
    json_object_foreach(map, key, value) {
        if (!json_is_string(value))
            return error_fail(err, ERROR_INVALID_REQUEST, "%s.%s must be a string", path, key);
        pairs_add(out, key, json_bytes(value));
    }
    return 0;
}

bool value_is_set(const json_t *value)
{
    const char *key = NULL;
    json_t *member = NULL;
    json_object_foreach((json_t *)value, key, member) {
        if (value_is_set(member))
            return true;
    }
    return json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) ||
           json_array_size(value);
}

static json_t *decode_twice(struct slice text)
{
    scoped_buffer struct buffer once = BUFFER(text.size), twice = BUFFER(text.size);
    if (percent_decode(&once, text) < 0 || percent_decode(&twice, buffer_slice(&once)) < 0)
        return NULL;
    return json_from_bytes(buffer_slice(&twice));
}

int value_metadata_filter(const char *query, json_t **out, struct error *err)
{
    scoped_json json_t *filter = json_object();
    for (struct slice rest = slice_of(query); rest.size;) {
        struct slice pair = slice_cut(&rest, '&');
        scoped_json json_t *key = decode_twice(slice_cut(&pair, '='));
        scoped_json json_t *value = decode_twice(pair);
        if (!json_text(key) || !value)
            return error_fail(err, ERROR_INVALID_REQUEST,
                              "metadata must be KEY=VALUE pairs, joined by & and percent-encoded");
        json_object_set(filter, json_text(key), value);
    }
    *out = MOVE(filter);
    return 0;
}
