/* What the parts of the MCP front have in common. */
#pragma once

#include "api/mcp/mcp.h"
#include "support/crypto.h"

#include <pthread.h>

#define MCP_ENDED_SESSIONS 1024

struct mcp {
    struct core *core;
    const struct mcp_settings *settings;
    struct share *share; /* NULL without a shared folder. */
    json_t *tools;       /* As they are listed, which never changes. */

    pthread_mutex_t lock;                             /* For all that follows. */
    struct request *calls;                            /* exchange.c */
    struct event_stream *streams;                     /* legacy_sse.c */
    struct digest ended_sessions[MCP_ENDED_SESSIONS]; /* streamable.c; a ring */
    size_t ended_count;
};

int mcp_open(struct core *core, const struct mcp_settings *settings, struct mcp **out,
             struct error *err);
void mcp_close(struct mcp *mcp);
DEFINE_SCOPED(struct mcp *, mcp_close)

/* Parses a request's body. Where that is no JSON, it answers with the error and gives NULL. */
json_t *mcp_read_body(struct api_request *request);

int streamable_post(struct api_request *request, struct error *err);
int streamable_delete(struct api_request *request, struct error *err);
int legacy_sse_listen(struct api_request *request, struct error *err);
int legacy_sse_post(struct api_request *request, struct error *err);
