/* UTF-8, base64 and small chores on text. */
#pragma once

#include "base/buffer.h"

#include <stdint.h>

bool utf8_is_valid(struct slice text);

/* How many bytes at the end begin a character that more input could complete: 0 to 3. */
size_t utf8_incomplete_tail(struct slice text);
size_t utf8_count(struct slice text);

/* Appends the bytes, with U+FFFD for each maximal invalid run, as Python and browsers do. */
int utf8_append_repaired(struct buffer *out, struct slice bytes);

/* Decoding takes either alphabet, with or without padding and line breaks, or gives -EINVAL. */
int base64_encode(struct buffer *out, struct slice bytes);
int base64_decode(struct buffer *out, struct slice text);

/* `out` takes 2 * size + 1 bytes. */
char *hex_encode(const void *bytes, size_t size, char *out);

/* Escapes all but unreserved characters. Decoding reads '+' as itself, and gives -EINVAL for a
 * broken escape. */
int percent_encode(struct buffer *out, struct slice bytes);
int percent_decode(struct buffer *out, struct slice text);

/* NULL equals only NULL. */
bool text_equal(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* Cuts to fit, and always ends with a NUL. */
void text_copy(char *out, size_t out_size, const char *text);

/* The whole text must be a decimal number: 0, -EINVAL or -ERANGE. */
int text_to_integer(const char *text, int64_t *out);
int text_to_number(const char *text, double *out);

/* Finds the known word that a mistyped one was most likely meant to be. Offer each candidate;
 * `best` stays NULL if none is close. */
struct suggestion {
    const char *typed;
    const char *best;
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *candidate);
