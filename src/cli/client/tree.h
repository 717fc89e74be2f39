/* Local directories to and from tar. */
#pragma once

#include "base/error.h"

/* Writes what `directory` holds. Symlinks stay symlinks; sockets, pipes and devices are left out.
 */
int tree_pack(const char *directory, int tar_fd, struct error *err);

/* Unpacks an untrusted tar, and writes nothing outside `directory`: no entry may climb out of it
 * or pass through a symlink. Owners and set-id bits are dropped. This changes the working
 * directory. */
int tree_unpack(int tar_fd, const char *directory, struct error *err);
