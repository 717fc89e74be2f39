/* The answer to runCode: a cell's events, as lines of JSON. */
#pragma once

#include "core/execution.h"
#include "http/http.h"

/* Returns when the cell has ended, or the client has gone. */
void cell_stream_relay(struct http_request *http, struct execution *execution);
