#pragma once

#include <stdbool.h>

/* Asks systemd, the user's own unless we are root, to move this process into a new scope whose
 * cgroup is delegated to us. The scope goes when its last process does. Returns whether it moved.
 */
bool systemd_enter_scope(void);
