/* From a spec to a sandbox whose guest has been claimed.
 *
 * No thread belongs to a sandbox that is starting. Whoever wants it, a request or the janitor,
 * waits for the backend, and the first to get there delivers the claim. The rest ask the guest
 * until it has one, which is also all that another replica can do. */
#pragma once

#include "core/internal/call.h"
#include "core/internal/spec.h"

/* What a guest is given once, and no record holds: the environment and the first files. */
struct claim;
void claim_free(struct claim *claim);

/* Past the spec's wait it succeeds with a sandbox that is still starting. */
int start_sandbox(const struct caller *caller, const struct spec *spec, struct instance **out,
                  struct error *err);

/* Connects an admitted call to a sandbox of its own. The claim travels with the call's request. */
int start_for_call(const struct caller *caller, const struct spec *spec, struct call *call,
                   struct error *err);

/* Gives 0 once the guest is claimed, and -ETIMEDOUT while it is still starting. */
int start_await(struct instance *instance, const struct party *party, struct deadline until,
                struct error *err);

/* The guest has answered to its id. */
void start_conclude(struct instance *instance);
