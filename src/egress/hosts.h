/* Allow-lists. A pattern is HOST or HOST:PORT, in any letter case; without a port it allows all.
 * HOST is a name, an address ("[::1]" with a port), "*.example.com" for every name below that one,
 * or "*" for any host. Whatever matches must still pass the address rules. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

#define HOSTS_MAX_PATTERNS 256

/* A failure is ERROR_INVALID_REQUEST, and quotes the pattern. */
int hosts_check(const struct strings *patterns, struct error *err);

/* The first of `patterns` that allows something that `ceiling` does not, or NULL. */
const char *hosts_first_beyond(const struct strings *patterns, const struct strings *ceiling);

/* `host` is a name or an address without brackets. */
bool hosts_allow(const struct strings *patterns, const char *host, int port);
