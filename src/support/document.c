#include "support/document.h"

#include "base/alloc.h"
#include "base/io.h"
#include "base/text.h"
#include "support/json.h"

#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#define MAX_DEPTH 64
#define MAX_ANCHORS 1024

/* An alias repeats what it names, so a small file can describe a vast tree. */
#define MAX_EXPANDED_SIZE (4 * DOCUMENT_MAX_SIZE)

struct builder {
    yaml_document_t *document;
    size_t size;
    struct error *err;
};

#define FAIL_AT(err, line, format, ...)                                                            \
    error_fail(err, ERROR_INVALID_REQUEST, "line %zu: " format, (size_t)(line), __VA_ARGS__)

static int report_syntax(const yaml_parser_t *parser, struct error *err)
{
    if (parser->error == YAML_SCANNER_ERROR && *parser->buffer.pointer == '\t')
        return FAIL_AT(err, parser->problem_mark.line + 1, "%s", "indent with spaces, not tabs");
    return FAIL_AT(err, parser->problem_mark.line + 1, "%s%s%s",
                   parser->problem ? parser->problem : "not YAML", parser->context ? " " : "",
                   parser->context ? parser->context : "");
}

static void open_parser(yaml_parser_t *parser, struct slice text)
{
    if (!yaml_parser_initialize(parser))
        abort();
    yaml_parser_set_input_string(parser, (const unsigned char *)(text.size ? text.data : ""),
                                 text.size);
}

static bool has_anchor(const yaml_event_t *event)
{
    return (event->type == YAML_SCALAR_EVENT && event->data.scalar.anchor) ||
           (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.anchor) ||
           (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.anchor);
}

/* libyaml's loader takes time quadratic in both the depth and the anchors, so count them first. */
static int check_shape(struct slice text, struct error *err)
{
    scoped_value(yaml_parser_delete) yaml_parser_t parser;
    open_parser(&parser, text);

    for (size_t depth = 0, anchors = 0, documents = 0;;) {
        yaml_event_t event;
        if (!yaml_parser_parse(&parser, &event))
            return report_syntax(&parser, err);
        yaml_event_type_t type = event.type;
        size_t line = event.start_mark.line + 1;
        bool is_content = type != YAML_SCALAR_EVENT || event.data.scalar.length > 0;
        anchors += has_anchor(&event);
        yaml_event_delete(&event);

        depth += type == YAML_SEQUENCE_START_EVENT || type == YAML_MAPPING_START_EVENT;
        depth -= type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT;
        documents += type == YAML_DOCUMENT_START_EVENT;
        if (depth > MAX_DEPTH)
            return FAIL_AT(err, line, "nested more than %d deep", MAX_DEPTH);
        if (anchors > MAX_ANCHORS)
            return FAIL_AT(err, line, "more than %d anchors", MAX_ANCHORS);
        if (documents > 1 && (depth > 0 || (type == YAML_SCALAR_EVENT && is_content)))
            return FAIL_AT(err, line, "%s", "a second document; remove the --- above it");
        if (type == YAML_STREAM_END_EVENT)
            return 0;
    }
}

static int charge(struct builder *builder, size_t size, size_t line)
{
    builder->size += size;
    if (builder->size > MAX_EXPANDED_SIZE)
        return FAIL_AT(builder->err, line, "%s", "the document is too large once expanded");
    return 0;
}

static int copy_text(struct builder *builder, const yaml_node_t *scalar, char **out)
{
    size_t line = scalar->start_mark.line + 1, size = scalar->data.scalar.length;
    if (memchr(scalar->data.scalar.value, '\0', size))
        return FAIL_AT(builder->err, line, "%s", "text may not hold a NUL");
    TRY(charge(builder, size, line));
    *out = xmemdup(scalar->data.scalar.value, size);
    return 0;
}

static int build_scalar(struct builder *builder, const yaml_node_t *from, struct node *node)
{
    const char *text = (const char *)from->data.scalar.value;
    node->quoted = from->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    if (!node->quoted && (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0))
        return 0;
    node->kind = NODE_SCALAR;
    return copy_text(builder, from, &node->text);
}

static int allocate_items(struct builder *builder, struct node *node, enum node_kind kind,
                          ptrdiff_t count)
{
    TRY(charge(builder, (size_t)count * sizeof *node, node->line));
    node->kind = kind;
    node->items = xcalloc((size_t)count, sizeof *node);
    node->count = (size_t)count;
    return 0;
}

static int build(struct builder *builder, int index, size_t depth, struct node *node);

static int build_sequence(struct builder *builder, const yaml_node_t *from, size_t depth,
                          struct node *node)
{
    const yaml_node_item_t *items = from->data.sequence.items.start;
    TRY(allocate_items(builder, node, NODE_SEQUENCE, from->data.sequence.items.top - items));
    for (size_t i = 0; i < node->count; i++)
        TRY(build(builder, items[i], depth + 1, &node->items[i]));
    return 0;
}

static int build_mapping(struct builder *builder, const yaml_node_t *from, size_t depth,
                         struct node *node)
{
    const yaml_node_pair_t *pairs = from->data.mapping.pairs.start;
    TRY(allocate_items(builder, node, NODE_MAPPING, from->data.mapping.pairs.top - pairs));

    scoped_json json_t *seen = json_object();
    for (size_t i = 0; i < node->count; i++) {
        struct node *item = &node->items[i];
        const yaml_node_t *key = yaml_document_get_node(builder->document, pairs[i].key);
        item->line = key->start_mark.line + 1;
        if (key->type != YAML_SCALAR_NODE)
            return FAIL_AT(builder->err, item->line, "%s", "a key must be text");
        TRY(copy_text(builder, key, &item->key));
        if (json_object_get(seen, item->key))
            return FAIL_AT(builder->err, item->line, "`%s` is given twice", item->key);
        json_object_set_new_nocheck(seen, item->key, json_true());
        TRY(build(builder, pairs[i].value, depth + 1, item));
    }
    return 0;
}

static int build(struct builder *builder, int index, size_t depth, struct node *node)
{
    const yaml_node_t *from = yaml_document_get_node(builder->document, index);
    if (node->line == 0)
        node->line = from ? from->start_mark.line + 1 : 1;
    if (!from)
        return 0;
    if (from->type == YAML_SCALAR_NODE)
        return build_scalar(builder, from, node);
    if (depth >= MAX_DEPTH) /* An alias may name what holds it. */
        return FAIL_AT(builder->err, node->line, "nested more than %d deep", MAX_DEPTH);
    if (from->type == YAML_SEQUENCE_NODE)
        return build_sequence(builder, from, depth, node);
    return build_mapping(builder, from, depth, node);
}

int document_parse(struct slice text, struct node **out, struct error *err)
{
    if (text.size > DOCUMENT_MAX_SIZE)
        return FAIL_AT(err, 1, "the document is over %zu bytes", DOCUMENT_MAX_SIZE);
    TRY(check_shape(text, err));

    scoped_value(yaml_parser_delete) yaml_parser_t parser;
    open_parser(&parser, text);
    yaml_document_t document;
    if (!yaml_parser_load(&parser, &document))
        return report_syntax(&parser, err);

    const int root_index = 1;
    scoped(document_free) struct node *root = NEW(struct node);
    int result = build(&(struct builder){ .document = &document, .err = err }, root_index, 0, root);
    yaml_document_delete(&document);
    if (result == 0)
        *out = MOVE(root);
    return result;
}

int document_load(const char *path, struct node **out, struct error *err)
{
    scoped_buffer struct buffer text = BUFFER(DOCUMENT_MAX_SIZE);
    TRY(file_read(AT_FDCWD, path, &text, err));
    if (document_parse(buffer_slice(&text), out, err) < 0)
        return error_wrap(err, "%s", path);
    return 0;
}

static void node_clear(struct node *node)
{
    for (size_t i = 0; i < node->count; i++)
        node_clear(&node->items[i]);
    free(node->items);
    free(node->key);
    free(node->text);
}

void document_free(struct node *root)
{
    if (root)
        node_clear(root);
    free(root);
}

const struct node *node_get(const struct node *mapping, const char *key)
{
    if (!mapping || mapping->kind != NODE_MAPPING)
        return NULL;
    for (const struct node *item = mapping->items; item < mapping->items + mapping->count; item++)
        if (strcmp(item->key, key) == 0)
            return item->kind == NODE_NULL ? NULL : item;
    return NULL;
}

const char *node_get_text(const struct node *mapping, const char *key)
{
    const struct node *item = node_get(mapping, key);
    return item ? item->text : NULL;
}

static json_t *plain_scalar_to_json(const char *text)
{
    int64_t integer;
    double number;
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return json_boolean(strcasecmp(text, "true") == 0);
    if (text[0] == '0' && text[1] && text[strspn(text, "01234567")] == '\0')
        return json_integer(strtoll(text, NULL, 8)); /* A file mode, as Kubernetes reads one. */
    if (text_to_integer(text, &integer) == 0)
        return json_integer(integer);
    if (text_to_number(text, &number) == 0)
        return json_real(number);
    return json_from_text(text);
}

json_t *node_to_json(const struct node *node)
{
    if (!node || node->kind == NODE_NULL)
        return json_null();
    if (node->kind == NODE_SCALAR)
        return node->quoted ? json_from_text(node->text) : plain_scalar_to_json(node->text);

    json_t *container = node->kind == NODE_MAPPING ? json_object() : json_array();
    for (const struct node *item = node->items; item < node->items + node->count; item++) {
        if (item->key)
            json_object_set_new(container, item->key, node_to_json(item));
        else
            json_array_append_new(container, node_to_json(item));
    }
    return container;
}
