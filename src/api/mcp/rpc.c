#include "api/mcp/rpc.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define META_KEY(name) "io.modelcontextprotocol/" name
#define STATELESS_REVISION "2026-07-28"

/* Newest first. */
static const char *const handshake_revisions[] = { "2025-11-25", "2025-06-18", "2025-03-26",
                                                   "2024-11-05" };

static const char *find_handshake_revision(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(handshake_revisions); i++)
        if (text_equal(name, handshake_revisions[i]))
            return handshake_revisions[i];
    return NULL;
}

const char *rpc_negotiate(const char *requested)
{
    const char *known = find_handshake_revision(requested);
    return known ? known : handshake_revisions[0];
}

json_t *rpc_revisions(void)
{
    json_t *all = json_pack("[s]", STATELESS_REVISION);
    for (size_t i = 0; i < COUNT_OF(handshake_revisions); i++)
        json_array_append_new(all, json_string(handshake_revisions[i]));
    return all;
}

json_t *rpc_server_info(void)
{
    return json_pack("{s:s, s:s}", "name", "sandboxed", "version", SANDBOXED_VERSION);
}

json_t *rpc_result(const struct rpc_message *request, json_t *result)
{
    if (request->stateless) {
        json_object_set_new(result, "resultType", json_string("complete"));
        json_object_set_new(result, "_meta",
                            json_pack("{s:o}", META_KEY("serverInfo"), rpc_server_info()));
    }
    return json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", request->id, "result", result);
}

json_t *rpc_error(json_t *id, enum rpc_code code, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    return json_pack("{s:s, s:O?, s:{s:i, s:o}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", json_from_text(message));
}

int rpc_error_code(const json_t *response)
{
    return (int)json_integer_value(json_at(response, "error.code"));
}

bool rpc_is_token(const json_t *value)
{
    return json_is_string(value) || json_is_integer(value);
}

static json_t *meta_value(const struct rpc_message *message, const char *key)
{
    return json_object_get(json_object_get(message->params, "_meta"), key);
}

/* A name that a header cannot carry as it is comes as "=?base64?DATA?=". */
static bool header_names(const char *header, const char *name)
{
    static const char opening[] = "=?base64?", closing[] = "?=";
    if (!header || !name)
        return false;
    if (!text_starts_with(header, opening) || !text_ends_with(header + strlen(opening), closing))
        return text_equal(header, name);

    struct slice encoded = slice_after(slice_of(header), strlen(opening));
    encoded.size -= strlen(closing);
    scoped_buffer struct buffer decoded = BUFFER(encoded.size);
    return base64_decode(&decoded, encoded) == 0 && slice_is(buffer_slice(&decoded), name);
}

static json_t *header_mismatch(const struct rpc_message *request, const char *header,
                               const char *field)
{
    return rpc_error(request->id, RPC_HEADER_MISMATCH, "the %s header must repeat %s", header,
                     field);
}

static json_t *unsupported_revision(json_t *id, enum rpc_code code, const char *requested)
{
    json_t *refusal = rpc_error(id, code, "unsupported protocol version \"%s\"", requested);
    json_object_set_new(json_object_get(refusal, "error"), "data",
                        json_pack("{s:o, s:o}", "supported", rpc_revisions(), "requested",
                                  json_from_text(requested)));
    return refusal;
}

/* The order of these checks is the one that the specification gives them. */
static json_t *check_stateless(const struct rpc_message *request, const struct rpc_headers *headers)
{
    const char *revision = json_text(meta_value(request, META_KEY("protocolVersion")));
    if (!revision || !json_is_object(meta_value(request, META_KEY("clientCapabilities"))))
        return rpc_error(request->id, RPC_INVALID_PARAMS, "params._meta needs %s and %s",
                         META_KEY("protocolVersion"), META_KEY("clientCapabilities"));
    if (headers && !text_equal(headers->revision, revision))
        return header_mismatch(request, "MCP-Protocol-Version", "the version in params._meta");
    if (!text_equal(revision, STATELESS_REVISION))
        return unsupported_revision(request->id, RPC_UNSUPPORTED_REVISION, revision);
    if (headers && !text_equal(headers->method, request->method))
        return header_mismatch(request, "Mcp-Method", "the method");
    if (headers && text_equal(request->method, "tools/call") &&
        !header_names(headers->name, json_text_at(request->params, "name")))
        return header_mismatch(request, "Mcp-Name", "params.name");
    return NULL;
}

static json_t *check_handshake(const struct rpc_message *request, const struct rpc_headers *headers)
{
    /* A client may put the revision that it hopes for on `initialize` itself. */
    if (!headers || !headers->revision || text_equal(request->method, "initialize") ||
        find_handshake_revision(headers->revision))
        return NULL;
    return unsupported_revision(request->id, RPC_INVALID_REQUEST, headers->revision);
}

json_t *rpc_read(const json_t *value, const struct rpc_headers *headers, struct rpc_message *out)
{
    json_t *id = json_object_get(value, "id");
    *out = (struct rpc_message){
        .id = rpc_is_token(id) ? id : NULL,
        .method = json_text_at(value, "method"),
        .params = json_object_get(value, "params"),
    };

    if (!text_equal(json_text_at(value, "jsonrpc"), "2.0"))
        return rpc_error(out->id, RPC_INVALID_REQUEST,
                         "a message is an object with \"jsonrpc\": \"2.0\"");
    if (!json_object_get(value, "method") &&
        (json_object_get(value, "result") || json_object_get(value, "error"))) {
        out->id = NULL;
        return NULL;
    }
    if (!out->method)
        return rpc_error(out->id, RPC_INVALID_REQUEST, "\"method\" must be a string");
    if (!id)
        return NULL;
    if (!out->id)
        return rpc_error(NULL, RPC_INVALID_REQUEST, "\"id\" must be a string or an integer");
    if (out->params && !json_is_object(out->params) && !json_is_null(out->params))
        return rpc_error(id, RPC_INVALID_PARAMS, "\"params\" must be an object");

    out->stateless = meta_value(out, META_KEY("protocolVersion")) ||
                     text_equal(out->method, "server/discover") ||
                     (headers && text_equal(headers->revision, STATELESS_REVISION));
    return out->stateless ? check_stateless(out, headers) : check_handshake(out, headers);
}
