/* The seccomp allow-list that every sandbox runs under.
 *
 * The kernel compiles a filter each time that one is loaded, which for the whole list is a fifth
 * of a sandbox's start. So the launcher loads the list once, along with the few calls that it needs
 * to make a sandbox, and each sandbox inherits that and adds a short filter that takes those away.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum filter_layer { FILTER_OF_LAUNCHER, FILTER_OF_SANDBOX };

/* Appends the program, for this machine's architecture. */
int filter_compile(enum filter_layer layer, struct buffer *out, struct error *err);
