/* The seccomp allow-list that every sandbox runs under. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Appends the program, for this machine's architecture. */
int filter_compile(struct buffer *out, struct error *err);
