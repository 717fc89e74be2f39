/* The one folder of the host that a model may copy files from and to.
 *
 * Paths come from the model, and other programs may change the folder at any moment. So each step
 * is opened from the one before, and none follows a symlink. Any thread may use a share. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct share;

int share_open(const char *path, struct share **out, struct error *err);
void share_close(struct share *share);

/* Gives a descriptor of a regular file. Where there is none, the error lists what there is. */
int share_read(const struct share *share, const char *path, struct error *err);

/* A file that is being written. It takes its name, and replaces an older one, only when whole. */
struct share_draft {
    int fd;
    int dir;
    char *name;
    char temporary[32];
};

#define SHARE_NO_DRAFT ((struct share_draft){ .fd = -1, .dir = -1 })

/* Makes the parents too. */
int share_draft_begin(const struct share *share, const char *path, struct share_draft *draft,
                      struct error *err);
int share_draft_commit(struct share_draft *draft, struct error *err);
void share_draft_clear(struct share_draft *draft);
