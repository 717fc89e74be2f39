/* The Model Context Protocol: tools for a model, over three transports.
 *
 *     stdio.c  streamable.c  legacy_sse.c     carry messages
 *     exchange.c  rpc.c                       answer them, in every revision
 *     tools.c  tool_*.c  share.c              do what a call asks, through the core */
#pragma once

#include "api/front.h"
#include "support/settings.h"

struct mcp_settings {
    struct strings allowed_hosts; /* The network of the sandboxes that it makes. */
    double timeout_seconds;
    int64_t max_output_bytes;
    int64_t max_image_bytes;
    int64_t max_download_mb;

    /* In no table, since every tenant would share it: only `sandboxed mcp` sets it. */
    const char *shared_folder;
};

extern const struct setting mcp_settings_table[];

/* Streamable HTTP and legacy SSE. */
extern const struct front mcp_front;

/* Serves standard input and output, until the input ends or `stop_fd` becomes readable. */
int mcp_serve_stdio(struct core *core, const struct tenant *tenant,
                    const struct mcp_settings *settings, int stop_fd, struct error *err);
