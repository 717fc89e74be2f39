/* Server-sent events on a streamed response. Results are those of http_stream_write; finish with
 * http_stream_end. */
#pragma once

#include "http/http.h"

#include <jansson.h>

/* How often an idle stream should get a comment, to stay inside proxies' timeouts. */
#define SSE_KEEP_ALIVE_MS 15000

int sse_begin(struct http_request *request);

/* `data` is one line. `id` may be NULL. */
int sse_send(struct http_request *request, const char *event, const char *id, struct slice data);
int sse_send_json(struct http_request *request, const char *event, const char *id,
                  const json_t *data);
int sse_keep_alive(struct http_request *request);
