#include "backend/local/toolchain_search.h"

#include "backend/local/local.h"
#include "base/alloc.h"
#include "base/io.h"
#include "base/text.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_LINK_HOPS 16
#define RUST_PREFIX "/opt/sandboxed/rust"

/* A version manager's own programs need its whole directory, which holds credentials too, so they
 * are passed over for the version that they would have run. */
static const struct manager {
    const char *variable; /* Names its directory; otherwise that is `directory` under the home. */
    const char *directory;
    const char *choice_file; /* Names the chosen version, after `choice_key`. */
    const char *choice_key;
    const char *versions; /* What comes between the directory and a version. */
} managers[] = {
    { "RUSTUP_HOME", ".rustup", "settings.toml", "default_toolchain = \"", "toolchains/" },
    { "PYENV_ROOT", ".pyenv", "version", "", "versions/" },
    { "RBENV_ROOT", ".rbenv", "version", "", "versions/" },
    { "NVM_DIR", ".nvm", "alias/default", "", "versions/node/v" },
};

static const char *const other_prefixes[] = {
    "/usr/local/go", "/usr/lib/go-*", "/usr/lib/jvm/*", "~/.sdkman/candidates/*/current",
    "~/miniforge3",  "~/miniconda3",  "~/anaconda3",    "~/micromamba",
    "/opt/conda",
};

/* Of a prefix only these are shown. The rest is where credentials live: .condarc, conda-meta,
 * pip.conf, etc/npmrc. */
static const char *const prefix_parts[] = {
    "bin",       "lib",         "lib64",  "libexec",   "include", "share",    "pyvenv.cfg",
    "ssl/*.pem", "*-linux-gnu", "conf",   "jmods",     "release", "pkg/tool", "pkg/include",
    "src",       "VERSION",     "go.env", "etc/fonts", "fonts",
};

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static char *parent_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return xmemdup(path, slash ? (size_t)(slash - path) : 0);
}

static bool is_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

static char *in_real_directory(const char *path)
{
    scoped_free char *parent = parent_of(path);
    scoped_free char *real = realpath(parent, NULL);
    return real ? xformat("%s/%s", real, base_name(path)) : NULL;
}

/* A prefix is read off a path's names, which "bin//go" or "share/../bin/go" would mislead. Any
 * other path keeps its links, since scripts may know the toolchain by them. */
static char *tidy(const char *path)
{
    bool is_untidy = strstr(path, "//") || strstr(path, "/./") || strstr(path, "/../");
    return is_untidy ? in_real_directory(path) : xstrdup(path);
}

static bool is_usable(const char *path)
{
    struct stat status;
    scoped_free char *real = realpath(path, NULL);
    if (!real || stat(real, &status) < 0 || !S_ISREG(status.st_mode) || access(real, X_OK) < 0)
        return false;
    return !text_equal(base_name(real), "rustup") && !text_equal(base_name(real), "snap") &&
           !strstr(path, "/shims/") && !strstr(path, "/.cargo/bin/");
}

static char *search_path(const char *directories, const char *program)
{
    for (struct slice rest = slice_of(directories); rest.size > 0;) {
        struct slice directory = slice_cut(&rest, ':');
        scoped_free char *path = xformat("%.*s/%s", (int)directory.size, directory.data, program);
        if (path[0] == '/' && is_usable(path))
            return MOVE(path);
    }
    return NULL;
}

/* In the newest of the prefixes that match. */
static char *search_prefixes(const char *prefixes, const char *program)
{
    scoped_free char *pattern = xformat("%s/bin/%s", prefixes, program);
    scoped_value(globfree) glob_t found = { 0 };
    glob(pattern, GLOB_TILDE, NULL, &found);

    const char *newest = NULL;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (is_usable(found.gl_pathv[i]) && (!newest || strverscmp(found.gl_pathv[i], newest) > 0))
            newest = found.gl_pathv[i];
    return xstrdup(newest);
}

static char *chosen_version(const struct manager *manager, const char *directory)
{
    scoped_free char *path = xformat("%s/%s", directory, manager->choice_file);
    scoped_buffer struct buffer text = BUFFER(64 << 10);
    file_read(AT_FDCWD, path, &text, NULL);

    const char *version = strstr(buffer_text(&text), manager->choice_key);
    version = version ? version + strlen(manager->choice_key) : "";
    version += version[0] == 'v';
    return xmemdup(version, strcspn(version, "\"\r\n "));
}

static char *search_manager(const struct manager *manager, const char *program)
{
    const char *given = getenv(manager->variable), *home = getenv("HOME");
    if (!given && !home)
        return NULL;
    scoped_free char *directory =
        given ? xstrdup(given) : xformat("%s/%s", home, manager->directory);
    scoped_free char *version = chosen_version(manager, directory);

    /* The choice may be whole ("3.12.1"), a beginning ("20") or nothing that we know ("lts"). */
    const char *const attempts[][2] = { { version, "" }, { version, "[.-]*" }, { "", "*" } };
    for (size_t i = 0; i < COUNT_OF(attempts); i++) {
        scoped_free char *prefixes =
            xformat("%s/%s%s%s", directory, manager->versions, attempts[i][0], attempts[i][1]);
        char *path = search_prefixes(prefixes, program);
        if (path)
            return path;
    }
    return NULL;
}

char *toolchain_locate(const char *program)
{
    if (program[0] == '/')
        return is_usable(program) ? xstrdup(program) : NULL;

    scoped_free char *path = search_path(SYSTEM_PATH, program);
    if (!path)
        path = search_path(getenv("PATH"), program);
    for (size_t i = 0; !path && i < COUNT_OF(managers); i++)
        path = search_manager(&managers[i], program);
    for (size_t i = 0; !path && i < COUNT_OF(other_prefixes); i++)
        path = search_prefixes(other_prefixes[i], program);
    return path ? tidy(path) : NULL;
}

bool toolchain_is_on_system_path(const char *path)
{
    scoped_free char *found = search_path(SYSTEM_PATH, base_name(path));
    return text_equal(found, path);
}

static bool is_shown_already(const char *path)
{
    static const char *const shown[] = { "/usr", "/bin", "/sbin", "/lib", "/etc/alternatives" };
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        if (is_within(path, shown[i]))
            return true;
    return false;
}

/* A home, or a directory such as ~/.local or /opt, holds much besides the one toolchain. */
static bool is_shared_prefix(const char *prefix)
{
    scoped_free char *real = realpath(prefix, NULL);
    if (!real)
        return true;
    scoped_free char *parent = parent_of(real);
    scoped_free char *home = getenv("HOME") ? realpath(getenv("HOME"), NULL) : NULL;
    if (text_equal(parent, "/home") || (home && is_within(home, real)) ||
        text_equal(base_name(real), ".local"))
        return true;

    scoped_free char *marker = xformat("%s/pyvenv.cfg", real);
    return !*parent && access(marker, F_OK) < 0;
}

/* PREFIX, for PREFIX/bin/PROGRAM. NULL where the program has none of its own. */
static char *prefix_of(const char *path)
{
    scoped_free char *directory = parent_of(path);
    scoped_free char *prefix = parent_of(directory);
    return text_equal(base_name(directory), "bin") && !is_shared_prefix(prefix) ? MOVE(prefix)
                                                                                : NULL;
}

static void add_once(struct strings *list, char *text)
{
    if (strings_contain(list, text))
        free(text);
    else
        strings_adopt(list, text);
}

static void show_prefix(const char *prefix, const char *target, struct host_view *view)
{
    for (size_t i = 0; i < COUNT_OF(prefix_parts); i++) {
        scoped_free char *pattern = xformat("%s/%s", prefix, prefix_parts[i]);
        scoped_value(globfree) glob_t found = { 0 };
        glob(pattern, 0, NULL, &found);
        for (size_t j = 0; j < found.gl_pathc; j++)
            if (access(found.gl_pathv[j], F_OK) == 0)
                add_once(&view->mounts, xformat("%s:%s%s", found.gl_pathv[j], target,
                                                found.gl_pathv[j] + strlen(prefix)));
    }
}

/* Where a symbolic link leads in one step, or NULL if it is none. */
static char *next_hop(const char *path)
{
    char target[PATH_MAX];
    ssize_t size = readlink(path, target, sizeof(target) - 1);
    if (size <= 0)
        return NULL;
    target[size] = '\0';
    if (target[0] == '/')
        return tidy(target);

    scoped_free char *directory = parent_of(path);
    scoped_free char *joined = xformat("%s/%s", directory, target);
    return strchr(target, '/') ? in_real_directory(joined) : MOVE(joined);
}

char *toolchain_show(const char *path, struct host_view *view)
{
    /* Rust finds its own files wherever it is, which keeps the home's very name out of sight.
     * Others have their prefix written into scripts and libraries, and must stay where they are. */
    scoped_free char *own = prefix_of(path);
    if (own && !is_shown_already(own) && text_equal(base_name(path), "rustc")) {
        show_prefix(own, RUST_PREFIX, view);
        return xstrdup(RUST_PREFIX "/bin/rustc");
    }

    /* A link that stands alone cannot be made everywhere, so PATH had better not depend on it. */
    char *entry = NULL;
    scoped_free char *hop = xstrdup(path);
    for (int i = 0; hop && i < MAX_LINK_HOPS; i++) {
        scoped_free char *next = next_hop(hop);
        scoped_free char *prefix = prefix_of(hop);
        if (!entry && (prefix || !next || is_shown_already(hop)))
            entry = xstrdup(hop);
        if (!is_shown_already(hop)) {
            if (prefix)
                show_prefix(prefix, prefix, view);
            else if (next)
                add_once(&view->links, xformat("%s=%s", hop, next));
            else
                add_once(&view->mounts, xstrdup(hop));
        }
        free(hop);
        hop = MOVE(next);
    }
    return entry ? entry : xstrdup(path);
}
