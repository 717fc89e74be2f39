#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <string.h>

#define LONGEST_WORD 64

bool text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix)
{
    struct slice whole = slice_of(text);
    size_t size = strlen(suffix);
    return whole.size >= size && slice_is(slice_after(whole, whole.size - size), suffix);
}

void text_copy(char *out, size_t out_size, const char *text)
{
    struct slice kept = slice_of(text);
    if (kept.size >= out_size) {
        kept.size = out_size - 1;
        kept.size -= utf8_incomplete_tail(kept);
    }
    memmove(out, kept.data, kept.size);
    out[kept.size] = '\0';
}

static bool made_of(const char *text, const char *alphabet)
{
    return text && *text && text[strspn(text, alphabet)] == '\0';
}

int text_to_integer(const char *text, int64_t *out)
{
    if (!made_of(text, "+-0123456789"))
        return -EINVAL;
    char *end;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (*end)
        return -EINVAL;
    if (errno == ERANGE)
        return -ERANGE;
    *out = value;
    return 0;
}

int text_to_number(const char *text, double *out)
{
    if (!made_of(text, "+-0123456789.eE"))
        return -EINVAL;
    char *end;
    double value = strtod(text, &end);
    if (*end)
        return -EINVAL;
    if (!isfinite(value))
        return -ERANGE;
    *out = value;
    return 0;
}

/* Case and separators are dropped, so that "timeoutSeconds" is "timeout_seconds". */
static size_t fold(const char *word, char out[LONGEST_WORD + 1])
{
    size_t size = 0;
    for (; *word && size < LONGEST_WORD; word++)
        if (*word != '_' && *word != '-')
            out[size++] = (char)tolower((unsigned char)*word);
    out[size] = '\0';
    return size;
}

static size_t edit_distance(const char *a, const char *b)
{
    size_t row[LONGEST_WORD + 1], width = strlen(b);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[width];
}

void suggestion_offer(struct suggestion *suggestion, const char *candidate)
{
    char typed[LONGEST_WORD + 1], known[LONGEST_WORD + 1];
    size_t typed_size = fold(suggestion->typed, typed);
    size_t shorter = fold(candidate, known);
    shorter = MIN(shorter, typed_size);

    size_t distance = edit_distance(typed, known);
    bool misspelt = distance <= (shorter + 2) / 3;
    bool abridged = shorter >= 3 && (strstr(known, typed) || strstr(typed, known));
    if ((misspelt || abridged) && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
