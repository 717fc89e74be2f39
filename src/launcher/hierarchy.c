/* Finding a place for the server's cgroup, and leaving it as it was found. */
#include "launcher/cgroup.h"

#include "base/io.h"
#include "base/text.h"
#include "launcher/system.h"
#include "launcher/systemd.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* On version 2 a cgroup cannot both hold processes and hand controllers down. Those that are in
 * ours wait in this child of it, still under all its limits, until the last server leaves. */
#define LEAF "sandboxed.host"

#define ATTEMPTS 8 /* At steps that another server, starting or stopping, can undo. */
#define DYING_PATIENCE_MS 10000
#define SWEEP_PATIENCE_MS 250 /* One stuck leftover must not hold up every start. */

static const struct {
    const char *name;
    enum controller bit;
} known_controllers[] = {
    { "memory", CONTROLLER_MEMORY },
    { "cpu", CONTROLLER_CPU },
    { "pids", CONTROLLER_PIDS },
};

static unsigned controllers_in(struct slice list, char separator)
{
    unsigned found = 0;
    for (size_t i = 0; i < COUNT_OF(known_controllers); i++)
        if (list_has(list, separator, known_controllers[i].name))
            found |= known_controllers[i].bit;
    return found;
}

/* Turns a cgroup's path into one in the file system. Version 2 has no `controllers`. */
static bool locate(struct slice path, unsigned controllers, struct hierarchy *out)
{
    scoped_buffer struct buffer mounts = KERNEL_FILE;
    file_read(AT_FDCWD, "/proc/self/mountinfo", &mounts, NULL);

    for (struct slice lines = buffer_slice(&mounts); lines.size > 0;) {
        struct slice line = slice_cut(&lines, '\n');
        for (int skipped = 0; skipped < 3; skipped++)
            slice_cut(&line, ' ');
        struct slice root = slice_cut(&line, ' ');
        struct slice point = slice_cut(&line, ' ');
        while (line.size > 0 && !slice_is(slice_cut(&line, ' '), "-"))
            continue;
        if (!slice_is(slice_cut(&line, ' '), controllers ? "cgroup" : "cgroup2"))
            continue;
        slice_cut(&line, ' ');

        /* In a container, the mount may begin part of the way down. */
        size_t hidden = slice_is(root, "/") ? 0 : root.size;
        if (controllers_in(line, ',') != controllers || hidden > path.size ||
            memcmp(path.data, root.data, hidden) != 0)
            continue;
        int size = snprintf(out->parent_path, sizeof out->parent_path, "%.*s%.*s", (int)point.size,
                            point.data, (int)(path.size - hidden), path.data + hidden);
        return (size_t)size < sizeof out->parent_path;
    }
    return false;
}

/* Finds this process's own cgroup in each hierarchy that matters. */
static size_t find_own(struct hierarchy found[MAX_HIERARCHIES], bool *unified)
{
    scoped_buffer struct buffer text = KERNEL_FILE;
    file_read(AT_FDCWD, "/proc/self/cgroup", &text, NULL);

    size_t count = 0;
    struct slice unified_path = { 0 };
    for (struct slice lines = buffer_slice(&text); lines.size > 0 && count < MAX_HIERARCHIES;) {
        struct slice line = slice_cut(&lines, '\n');
        bool is_unified = slice_is(slice_cut(&line, ':'), "0");
        unsigned controllers = controllers_in(slice_cut(&line, ':'), ',');
        if (is_unified)
            unified_path = line;
        else if (controllers && locate(line, controllers, &found[count]))
            found[count++].controllers = controllers;
    }

    *unified = count == 0;
    if (count > 0 || !unified_path.data || !locate(unified_path, 0, &found[0]))
        return count;
    if (text_ends_with(found[0].parent_path, "/" LEAF))
        *strrchr(found[0].parent_path, '/') = '\0';
    return 1;
}

static DIR *open_listing(int dir)
{
    scoped_fd int fd = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? NULL : fdopendir(MOVE_FD(fd));
}

/* Their processes died with their launcher's pid namespace, but may take a moment to go. */
static void remove_children(int dir, int patience_ms)
{
    struct deadline until = deadline_in_ms(patience_ms);
    scoped(closedir) DIR *listing = open_listing(dir);

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (entry->d_type != DT_DIR || entry->d_name[0] == '.')
            continue;
        while (unlinkat(dir, entry->d_name, AT_REMOVEDIR) < 0 && errno == EBUSY &&
               !deadline_passed(until))
            usleep(2000);
    }
}

/* Someone else's cgroup may well begin with our name: "sandboxed-workers", say. */
static bool is_a_servers(const char *name)
{
    if (!text_starts_with(name, CGROUP_PREFIX))
        return false;
    const char *token = name + strlen(CGROUP_PREFIX);
    return strlen(token) == CGROUP_TOKEN_LENGTH &&
           strspn(token, "0123456789abcdef") == CGROUP_TOKEN_LENGTH;
}

static void sweep(int parent)
{
    scoped(closedir) DIR *listing = open_listing(parent);

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (!is_a_servers(entry->d_name))
            continue;
        scoped_fd int dir = openat(parent, entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (dir >= 0 && flock(dir, LOCK_EX | LOCK_NB) == 0) {
            remove_children(dir, SWEEP_PATIENCE_MS);
            unlinkat(parent, entry->d_name, AT_REMOVEDIR);
        }
    }
}

/* Another server's sweep may take the directory before it is locked. */
static int make_locked(int parent, const char *name)
{
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (mkdirat(parent, name, 0711) < 0 && errno != EEXIST)
            break;
        scoped_fd int dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (dir >= 0 && flock(dir, LOCK_EX) == 0 && faccessat(dir, "cgroup.procs", F_OK, 0) == 0) {
            remove_children(dir, DYING_PATIENCE_MS);
            return MOVE_FD(dir);
        }
    }
    return -1;
}

static void move_processes(int dir, const char *from, const char *to)
{
    scoped_buffer struct buffer pids = KERNEL_FILE;
    file_read(dir, from, &pids, NULL);

    for (struct slice lines = buffer_slice(&pids); lines.size > 0;) {
        struct slice pid = slice_cut(&lines, '\n');
        knob_set(dir, to, NULL, "%.*s", (int)pid.size, pid.data);
    }
}

static int hand_down(int dir, char sign, unsigned controllers)
{
    scoped_buffer struct buffer change = KERNEL_FILE;
    for (size_t i = 0; i < COUNT_OF(known_controllers); i++)
        if (controllers & known_controllers[i].bit)
            buffer_printf(&change, "%c%s ", sign, known_controllers[i].name);
    return knob_set(dir, "cgroup.subtree_control", NULL, "%s", buffer_text(&change));
}

static bool enable_controllers(struct hierarchy *hierarchy)
{
    scoped_buffer struct buffer offered = KERNEL_FILE;
    file_read(hierarchy->parent_fd, "cgroup.controllers", &offered, NULL);
    hierarchy->controllers = controllers_in(buffer_slice(&offered), ' ');

    /* The other two alone would turn a cgroup that holds processes into a threaded one. */
    if (!(hierarchy->controllers & CONTROLLER_MEMORY))
        return false;

    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (hand_down(hierarchy->parent_fd, '+', hierarchy->controllers) == -EBUSY) {
            mkdirat(hierarchy->parent_fd, LEAF, 0755);
            move_processes(hierarchy->parent_fd, "cgroup.procs", LEAF "/cgroup.procs");
        } else if (hand_down(hierarchy->fd, '+', hierarchy->controllers) == 0) {
            return true;
        }
    }
    return false;
}

/* The kernel refuses to take the controllers back while another server uses them. */
static void dissolve_leaf(const struct hierarchy *hierarchy)
{
    int parent = hierarchy->parent_fd;
    if (faccessat(parent, LEAF, F_OK, 0) < 0 || hand_down(parent, '-', hierarchy->controllers) < 0)
        return;

    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        move_processes(parent, LEAF "/cgroup.procs", "cgroup.procs");
        if (unlinkat(parent, LEAF, AT_REMOVEDIR) == 0)
            return;
        usleep(10000); /* One that is exiting cannot be moved. */
    }
}

static void release(const struct cgroups *cgroups, struct hierarchy *hierarchy)
{
    if (hierarchy->fd >= 0) {
        remove_children(hierarchy->fd, DYING_PATIENCE_MS);
        unlinkat(hierarchy->parent_fd, cgroups->name, AT_REMOVEDIR);
        if (cgroups->unified)
            dissolve_leaf(hierarchy);
    }
    fd_close(&hierarchy->fd);
    fd_close(&hierarchy->parent_fd);
}

static void acquire(struct cgroups *cgroups, struct hierarchy *hierarchy)
{
    hierarchy->parent_fd = open(hierarchy->parent_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    hierarchy->fd = make_locked(hierarchy->parent_fd, cgroups->name);
    if (hierarchy->fd < 0 || (cgroups->unified && !enable_controllers(hierarchy))) {
        release(cgroups, hierarchy);
        return;
    }
    sweep(hierarchy->parent_fd);
    cgroups->controllers |= hierarchy->controllers;
    cgroups->hierarchies[cgroups->count++] = *hierarchy;
}

/* Whether we may change the cgroup, and it holds only the server and this process. */
static bool is_ours_alone(const char *path)
{
    scoped_fd int dir = open(path, O_PATH | O_CLOEXEC);
    scoped_buffer struct buffer pids = KERNEL_FILE;
    if (faccessat(dir, "cgroup.subtree_control", W_OK, 0) < 0 ||
        file_read(dir, "cgroup.procs", &pids, NULL) < 0)
        return false;

    size_t count = 0;
    for (struct slice lines = buffer_slice(&pids); lines.size > 0; slice_cut(&lines, '\n'))
        count++;
    return count <= 2;
}

void cgroups_acquire(struct cgroups *cgroups, const char *name)
{
    struct hierarchy own[MAX_HIERARCHIES] = { 0 };
    *cgroups = (struct cgroups){ .name = name };

    size_t count = find_own(own, &cgroups->unified);
    if (count > 0 && cgroups->unified && !is_ours_alone(own[0].parent_path) &&
        systemd_enter_scope())
        count = find_own(own, &cgroups->unified);
    for (size_t i = 0; i < count; i++)
        acquire(cgroups, &own[i]);
}

void cgroups_release(struct cgroups *cgroups)
{
    while (cgroups->count > 0)
        release(cgroups, &cgroups->hierarchies[--cgroups->count]);
}
