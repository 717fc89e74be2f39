/* The host's compilers and interpreters, and what a sandbox must be shown in order to use them.
 *
 * System directories are searched first, then PATH and the usual version managers. Of a toolchain
 * outside /usr only its own prefix is shown, never a home directory. Any thread may call these. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

/* One language, as the command line copies it from the core's struct runtime, which has fields of
 * the same names. Everything is borrowed, and must outlive the toolchains. */
struct toolchain_request {
    const char *language;
    const struct strings *programs;   /* All must be found. */
    const char *install;              /* What to type if they are not, or NULL. */
    const char *virtualenv;           /* Or NULL. */
    const struct strings *host_files; /* Patterns such as "/etc/php", shown where they exist. */
    const struct strings *mounts;     /* The operator's: "SOURCE" or "SOURCE:TARGET". */
    const char *cache_fill;           /* A shell script that fills a compiler cache, or NULL. */
    const struct strings *cache_env;  /* NAME=VALUE, for sandboxes once that cache is full. */
};

enum exposure_kind {
    EXPOSE_MOUNT, /* Bind the host's file or directory `source` at `target`, read-only. */
    EXPOSE_LINK,  /* Make `target` a symbolic link that reads `source`. */
    EXPOSE_BLANK, /* Cover the file `target`, which an earlier mount showed, with an empty one. */
};

/* Apply these in order, making parents with mode 0755. A target may lie in the generated /etc, and
 * also under /home or /tmp, since a virtualenv works only at the path where it was made. */
struct exposure {
    enum exposure_kind kind;
    char *source;
    char *target;
};

struct exposures {
    struct exposure *items;
    size_t count;
};

struct toolchains;

/* Looks at the file system, and runs nothing. A missing toolchain is no failure, but a mount or a
 * virtualenv that is wrong is one. With a NULL `cache_directory` the user's own is taken. */
int toolchains_find(const struct toolchain_request *requests, size_t count,
                    const char *cache_directory, struct toolchains **out, struct error *err);

/* Also stops a cache that is being filled. */
void toolchains_free(struct toolchains *toolchains);
DEFINE_SCOPED(struct toolchains *, toolchains_free)

/* Fails with ERROR_UNSUPPORTED_LANGUAGE, and says what to install. */
int toolchains_check(const struct toolchains *toolchains, const char *language, struct error *err);

/* What every sandbox gets on top of /usr and its links (/bin, /lib and so on). Never changes. */
const struct exposures *toolchains_shared(const struct toolchains *toolchains);

/* What only this language's sandboxes get, after that. Usually empty, and never changes. */
const struct exposures *toolchains_private(const struct toolchains *toolchains,
                                           const char *language);

/* Call for each new sandbox. Adds PATH and the variables of finished caches to `env`, which plays
 * the part of an image's ENV: the guest starts with it and hands it on. The first call for a
 * language starts to fill its cache in the background. Does not block. */
void toolchains_environment(struct toolchains *toolchains, const char *language,
                            struct strings *env);
