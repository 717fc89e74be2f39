/* libmicrohttpd's callbacks for one request. Private to src/http. */
#pragma once

#include <microhttpd.h>

/* `application` is a struct http_application. */
enum MHD_Result exchange_advance(void *application, struct MHD_Connection *library,
                                 const char *path, const char *method, const char *version,
                                 const char *body, size_t *body_size, void **slot);

void exchange_end(void *unused, struct MHD_Connection *library, void **slot,
                  enum MHD_RequestTerminationCode reason);
