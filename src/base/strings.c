#include "base/strings.h"

#include "base/alloc.h"
#include "base/buffer.h"

#include <stdint.h>
#include <string.h>

void strings_add(struct strings *list, const char *text)
{
    strings_adopt(list, xmemdup(text, strlen(text)));
}

void strings_adopt(struct strings *list, char *text)
{
    list->items = xresize(list->items, list->count + 2, sizeof *list->items);
    list->items[list->count++] = text;
    list->items[list->count] = NULL;
}

void strings_extend(struct strings *list, const struct strings *more)
{
    for (size_t i = 0, count = more->count; i < count; i++)
        strings_add(list, more->items[i]);
}

struct strings strings_copy(const struct strings *list)
{
    struct strings copy = { 0 };
    strings_extend(&copy, list);
    return copy;
}

bool strings_contain(const struct strings *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}

char *strings_join(const struct strings *list, const char *separator)
{
    struct buffer joined = BUFFER(SIZE_MAX / 2);
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(&joined, "%s%s", i > 0 ? separator : "", list->items[i]);
    return buffer_take(&joined);
}

void strings_clear(struct strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct strings){ 0 };
}

static char **find_pair(const struct strings *map, const char *key)
{
    size_t size = strlen(key);
    for (size_t i = 0; i < map->count; i++)
        if (strncmp(map->items[i], key, size) == 0 && map->items[i][size] == '=')
            return &map->items[i];
    return NULL;
}

void strings_set(struct strings *map, const char *key, const char *value)
{
    char *pair = xformat("%s=%s", key, value);
    char **existing = find_pair(map, key);
    if (existing)
        free(EXCHANGE(*existing, pair));
    else
        strings_adopt(map, pair);
}

const char *strings_get(const struct strings *map, const char *key)
{
    char **pair = find_pair(map, key);
    return pair ? *pair + strlen(key) + 1 : NULL;
}
