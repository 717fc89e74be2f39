/* Finding a program on the host, and the least of the host that lets it run. */
#pragma once

#include "base/strings.h"

struct host_view;

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* The path of an executable file, or NULL. An absolute `program` is only checked. */
char *toolchain_locate(const char *program);

/* Whether SYSTEM_PATH leads to that path. */
bool toolchain_is_on_system_path(const char *path);

/* Adds what a located program needs to the view, and gives its path inside a sandbox. */
char *toolchain_show(const char *path, struct host_view *view);
