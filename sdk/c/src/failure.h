/* Filling in a sandboxed_error. Each of these gives -1, and takes NULL for `error`. */
#pragma once

#include "sandboxed.h"
#include "support/json.h"

#define CODE_CANCELLED "cancelled"
#define CODE_CONNECTION_FAILED "connection_failed"
#define CODE_INVALID_REQUEST "invalid_request"
#define CODE_INVALID_RESPONSE "invalid_response"
#define CODE_SERVER_START_FAILED "server_start_failed"
#define CODE_TOO_LARGE "too_large"

void sdk_record_failure(sandboxed_error *error, int status, const char *code, const char *format,
                        ...) PRINTF_LIKE(4, 5);
void sdk_record_refusal(sandboxed_error *error, int status, struct slice body);

/* A failure on this side of the connection. */
#define sdk_fail(error, code, ...) (sdk_record_failure(error, 0, code, __VA_ARGS__), -1)

/* The server's own error, or whatever a proxy sent in its place. */
#define sdk_refused(error, status, body) (sdk_record_refusal(error, status, body), -1)
