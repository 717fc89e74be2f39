/* An owned list of strings, and a small map kept in one as "KEY=VALUE". All zeroes is empty. */
#pragma once

#include "base/scope.h"

#include <stdbool.h>

struct strings {
    char **items; /* Ends with NULL, as execve wants; is itself NULL until something is added. */
    size_t count;
};

#define scoped_strings scoped_value(strings_clear)

void strings_add(struct strings *list, const char *text);
void strings_adopt(struct strings *list, char *text);
void strings_extend(struct strings *list, const struct strings *more);
struct strings strings_copy(const struct strings *list);
bool strings_contain(const struct strings *list, const char *text);
char *strings_join(const struct strings *list, const char *separator);
void strings_clear(struct strings *list);

/* Adds or replaces KEY=VALUE. The key must not hold '='. */
void strings_set(struct strings *map, const char *key, const char *value);

/* Returns the key's value, or NULL. */
const char *strings_get(const struct strings *map, const char *key);
