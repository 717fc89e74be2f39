/* Allow-lists. A pattern is HOST or HOST:PORT, in any letter case; without a port it allows all.
 * HOST is a name, an address ("[::1]" with a port), "*.example.com" for every name below that one,
 * or "*" for any host. Whatever matches must still pass the address rules. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

#define HOSTS_MAX_PATTERNS 256
#define HOST_SIZE 254
#define AUTHORITY_SIZE (HOST_SIZE + 8)

/* Each host has one spelling: lower case, no final dot, and an address as inet_ntop writes it. */
struct endpoint {
    char host[HOST_SIZE];
    int port; /* 0 where none was given. */
};

/* Reads HOST or HOST:PORT, with no wildcard. */
bool endpoint_parse(struct slice text, struct endpoint *out);

/* Writes it as a URL has it, without the port if that is `implied_port`. */
char *endpoint_format(const struct endpoint *endpoint, int implied_port, char out[AUTHORITY_SIZE]);

/* A failure is ERROR_INVALID_REQUEST, and quotes the pattern. */
int hosts_check(const struct strings *patterns, struct error *err);

/* The first of `patterns` that allows something that `ceiling` does not, or NULL. */
const char *hosts_first_beyond(const struct strings *patterns, const struct strings *ceiling);

bool hosts_allow(const struct strings *patterns, const struct endpoint *endpoint);
