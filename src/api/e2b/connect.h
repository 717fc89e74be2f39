/* The Connect protocol with JSON, which E2B's daemon speaks.
 *
 * A unary call is plain JSON both ways. A streaming one is frames both ways: a byte of flags, a
 * big-endian length in four, and then JSON. Its status is 200, and its last frame holds any error.
 */
#pragma once

#include "api/front.h"

#define CONNECT_STREAM_TYPE "application/connect+json"
#define CONNECT_HEADER_SIZE 5

/* Takes the message that `bytes` begin with and gives 1, or gives 0 if it is not all there yet. */
int connect_take_frame(struct slice *bytes, size_t max_size, struct slice *message,
                       struct error *err);

/* The one message of a request whose answer is a stream. */
int connect_read_request(struct api_request *request, json_t **out, struct error *err);

/* What the client allows the whole call, or 0 for no limit. */
int64_t connect_timeout_ms(const struct api_request *request);
struct deadline connect_deadline(const struct api_request *request);

/* When to look up from waiting for a message: to send a keep-alive, or at `until`. */
struct deadline connect_next_wake(const struct api_request *request, struct deadline until);

/* Begins the response where needed, and takes over the message. */
int connect_send(struct api_request *request, json_t *message);

/* Ends a stream. With a `code`, such as "not_found", it ends with that error. Gives 0. */
int connect_end(struct api_request *request, const char *code, const char *message);

const char *connect_code(const struct error *err);
json_t *connect_error(const char *code, const char *message);
