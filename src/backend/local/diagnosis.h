/* Why a machine will not isolate code, and what to do about it. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct host_facts {
    bool is_root;
    bool in_container;
    bool apparmor_restricts; /* kernel.apparmor_restrict_unprivileged_userns */
    bool clone_disabled;     /* kernel.unprivileged_userns_clone */
    bool no_user_namespaces; /* user.max_user_namespaces */
};

struct host_facts host_facts_read(void);

/* Adds the likely cause and its fix to the launcher's failure, and returns its result again. */
int diagnose(struct host_facts host, struct error *err);

int check_kernel_version(const char *release, struct error *err);
