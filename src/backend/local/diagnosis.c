#include "backend/local/diagnosis.h"

#include "base/io.h"

#include <fcntl.h>
#include <unistd.h>

static bool sysctl_is(const char *path, const char *value)
{
    scoped_buffer struct buffer text = BUFFER(64);
    return file_read(AT_FDCWD, path, &text, NULL) == 0 &&
           slice_is(slice_trim(buffer_slice(&text)), value);
}

struct host_facts host_facts_read(void)
{
    return (struct host_facts){
        .is_root = geteuid() == 0,
        .in_container = access("/.dockerenv", F_OK) == 0 ||
                        access("/run/.containerenv", F_OK) == 0 || getenv("container") ||
                        getenv("KUBERNETES_SERVICE_HOST"),
        .apparmor_restricts =
            sysctl_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"),
        .clone_disabled = sysctl_is("/proc/sys/kernel/unprivileged_userns_clone", "0"),
        .no_user_namespaces = sysctl_is("/proc/sys/user/max_user_namespaces", "0"),
    };
}

static const char *find_remedy(struct host_facts host, int errnum)
{
    if (errnum == ENOSPC && host.no_user_namespaces)
        return "User namespaces are switched off here. Switch them on with `sudo sysctl "
               "user.max_user_namespaces=65536`";
    if (errnum == ENOSPC)
        return "The kernel's limit on namespaces is reached. Raise those that `sysctl user` shows";
    if (errnum != EPERM && errnum != EACCES && errnum != ENOSYS && errnum != EROFS)
        return NULL;

    if (!host.is_root && host.clone_disabled)
        return "Only root may create user namespaces here. Allow them with `sudo sysctl "
               "kernel.unprivileged_userns_clone=1`";
    if (!host.is_root && host.apparmor_restricts && !host.in_container)
        return "AppArmor keeps user namespaces from programs without a profile. Install ours with "
               "`sudo cp deploy/apparmor/sandboxed /etc/apparmor.d/ && sudo apparmor_parser -r "
               "/etc/apparmor.d/sandboxed` (the .deb does), or run the server as root";
    if (host.in_container)
        return "This container may not create namespaces. Start it with --privileged, run the "
               "server on the host, or use --backend kubernetes";
    return "Something keeps this process from creating namespaces: a container, a chroot, a "
           "security module, or a systemd unit's RestrictNamespaces. Run the server outside it, or "
           "use --backend kubernetes";
}

int diagnose(struct host_facts host, struct error *err)
{
    struct error cause = *err;
    const char *remedy = find_remedy(host, cause.errnum);
    return error_fail(err, ERROR_BACKEND_UNAVAILABLE, "cannot isolate code on this machine: %s%s%s",
                      cause.message, remedy ? ". " : "", remedy ? remedy : "");
}

/* From 5.14 on, RLIMIT_NPROC counts the processes of one user namespace. */
int check_kernel_version(const char *release, struct error *err)
{
    char *rest;
    long major = strtol(release, &rest, 10);
    long minor = *rest == '.' ? strtol(rest + 1, NULL, 10) : 0;
    if (major > 5 || (major == 5 && minor >= 14))
        return 0;
    return error_fail(err, ERROR_BACKEND_UNAVAILABLE,
                      "the local backend needs Linux 5.14 or later, and this is %s. Upgrade the "
                      "kernel, or use --backend kubernetes",
                      release);
}
