/* A YAML document as a tree that remembers its lines. Size, depth and alias expansion are bounded.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>

#define DOCUMENT_MAX_SIZE ((size_t)8 << 20)

enum node_kind { NODE_NULL, NODE_SCALAR, NODE_SEQUENCE, NODE_MAPPING };

struct node {
    enum node_kind kind;
    size_t line;        /* From 1; of the key, where there is one. */
    char *key;          /* Set on the items of a mapping. */
    char *text;         /* Of a scalar. */
    bool quoted;        /* The scalar is text, whatever it looks like. */
    struct node *items; /* Of a sequence or a mapping. */
    size_t count;
};

/* Reads YAML, and so JSON too. Empty input is a NODE_NULL, and a repeated key is an error.
 * Failures are ERROR_INVALID_REQUEST and begin "line N: ". */
int document_parse(struct slice text, struct node **out, struct error *err);

/* The same from a file, whose path begins a failure's message. */
int document_load(const char *path, struct node **out, struct error *err);

void document_free(struct node *root);
DEFINE_SCOPED(struct node *, document_free)

/* Both give NULL where the node is NULL or no mapping, or the key is absent or null. */
const struct node *node_get(const struct node *mapping, const char *key);
const char *node_get_text(const struct node *mapping, const char *key);

/* Unquoted scalars become booleans and numbers where they read as such. */
json_t *node_to_json(const struct node *node);
