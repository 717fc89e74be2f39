/* Tokens that any replica can check. The purpose keeps one kind from standing in for another. */
#pragma once

#include "backend/record.h"
#include "base/error.h"

struct core;

/* The same text always gives the same token: hex digits and a dot, in which it can be read. */
char *token_sign(const struct core *core, const char *purpose, const char *text);

/* Gives the text that was signed, to be freed; or NULL for anything else, NULL included. */
char *token_verify(const struct core *core, const char *purpose, const char *token);

/* For a credential that names no sandbox: finds the one, of any tenant, that `proves` holds for.
 * The function may sign and verify, and call nothing else. Fails with ERROR_UNAUTHORIZED. */
int token_find_sandbox(struct core *core, bool (*proves)(const struct record *, void *context),
                       void *context, struct record *out, struct error *err);
