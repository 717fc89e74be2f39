/* MCP's JSON-RPC envelope, in every revision.
 *
 * The revisions fall into two eras. Up to 2025-11-25 a client begins with `initialize`; from
 * 2026-07-28 each request names its own revision. One endpoint serves both, request by request. */
#pragma once

#include "support/json.h"

#define REVISION_WITH_BATCHES "2025-03-26"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_REVISION = -32022,
};

/* What Streamable HTTP repeats outside the body. Each is NULL where it is absent. */
struct rpc_headers {
    const char *revision;
    const char *method;
    const char *name;
};

/* Borrows from the JSON that it was read from. */
struct rpc_message {
    json_t *id;         /* NULL unless it is a request. */
    const char *method; /* NULL for a response. */
    json_t *params;
    bool stateless;
};

/* Gives NULL for a message that is fit to be served, or else the error to answer it with.
 * `headers` is NULL on a transport that has none. */
json_t *rpc_read(const json_t *value, const struct rpc_headers *headers, struct rpc_message *out);

/* Both give a whole response. The first takes over `result`; for the second `id` may be NULL. */
json_t *rpc_result(const struct rpc_message *request, json_t *result);
json_t *rpc_error(json_t *id, enum rpc_code code, const char *format, ...) PRINTF_LIKE(3, 4);

/* The code of an error response, or 0. */
int rpc_error_code(const json_t *response);

/* Whether it can be a request's id, or a progress token. */
bool rpc_is_token(const json_t *value);

/* The revision to answer `initialize` with, which is a constant. */
const char *rpc_negotiate(const char *requested);
json_t *rpc_revisions(void);
json_t *rpc_server_info(void);
