/* Warm sandboxes: started, and with an interpreter waiting, before anyone asks.
 *
 * The backend holds them and hands them out, so replicas share one pool. Here they are made: a
 * shelf for each shape that is configured or was used lately, refilled on threads of its own. */
#pragma once

#include "core/internal/instance.h"

int pool_open(struct core *core, struct pool **out, struct error *err);

/* Stops refilling, and destroys the warm sandboxes that this server made. */
void pool_close(struct pool *pool);

/* A sandbox of this shape has just been made, from the pool or not. */
void pool_note_demand(struct pool *pool, const struct shape *shape, bool was_hit);

/* The connection on which this server prepared a sandbox that it has now claimed, if any. */
struct spare_link pool_take_link(struct pool *pool, const char *handle);
