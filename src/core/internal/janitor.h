/* The core's own clock. It ends sandboxes at their deadlines whatever their guests do, notices the
 * ones that are gone, finishes starts that no request waits for, and renews leases. */
#pragma once

#include "core/internal/state.h"

int janitor_start(struct core *core, struct janitor **out, struct error *err);
void janitor_stop(struct janitor *janitor);
