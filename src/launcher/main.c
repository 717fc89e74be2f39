/* The launcher makes sandboxes for one server, and is the only part that needs privilege.
 *
 *     server ── janitor             on the host; makes the server's cgroup, and removes it
 *       │         └─ launcher       PID 1 of its own namespace, inside the prepared root
 *       └─ control ───┘  ├─ guest   PID 1 of a sandbox, with a door to the server
 *                        └─ guest
 *
 * Whichever of the first three dies, nothing outlives it. The server's death closes the control
 * socket, and the launcher exits. The launcher's takes every sandbox along, since their pid
 * namespaces lie inside its own, and the janitor tidies up. The janitor's kills the launcher, and
 * the next janitor sweeps. */
#include "launcher/serve.h"
#include "launcher/system.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Sandboxes keep an ordinary user's uid. If a user namespace hides that it is the host's root, they
 * could change the kernel's settings, which takes no capability. */
static int refuse_disguised_root(struct error *err)
{
    if (access("/proc/sys/kernel/panic", W_OK) < 0)
        return 0;
    return error_fail(
        err, ERROR_INTERNAL,
        "this user is the host's root under another uid, and sandboxes would be too. "
        "Run the server outside this user namespace, or enter it as an ordinary user");
}

static int run_launcher(struct workshop *workshop, uid_t uid, gid_t gid, struct error *err)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_set(err, errno, "follow the janitor");
    if (!workshop->is_root)
        TRY(map_identity(uid, gid, err));

    workshop->host_proc_fd = workshop->is_root ? open("/proc", O_PATH | O_CLOEXEC) : -1;
    TRY(root_prepare(&workshop->root, workshop->plan, workshop->cgroups, err));
    if (!workshop->is_root)
        TRY(refuse_disguised_root(err));
    TRY(filter_load(workshop->plan->launcher_filter, err));

    sigset_t child_ended;
    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    int signals = signalfd(-1, &child_ended, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        return error_set(err, errno, "watch for children");

    verdict_send(LAUNCHER_CONTROL_FD, workshop->cgroups->controllers, NULL);
    serve(workshop, signals);
    return 0;
}

static pid_t start_launcher(const struct plan *plan, const struct cgroups *cgroups,
                            struct error *err)
{
    uid_t uid = geteuid();
    gid_t gid = getegid();
    struct workshop workshop = { .plan = plan, .cgroups = cgroups, .is_root = uid == 0 };

    pid_t pid = fork_into(CLONE_NEWPID | CLONE_NEWNS | (workshop.is_root ? 0 : CLONE_NEWUSER), -1);
    if (pid < 0)
        return error_set(err, -pid, "create namespaces");
    if (pid > 0)
        return pid;

    if (run_launcher(&workshop, uid, gid, err) < 0)
        verdict_send(LAUNCHER_CONTROL_FD, 0, err);
    _exit(0);
}

/* Only the control socket ends the launcher, so that a server can drain after a signal to all. */
static void detach_from_server(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);

    prctl(PR_SET_NAME, LAUNCHER_NAME);
    umask(0);
    fcntl(LAUNCHER_CONTROL_FD, F_SETFD, FD_CLOEXEC);
    fcntl(LAUNCHER_PLAN_FD, F_SETFD, FD_CLOEXEC);
}

static int run_janitor(struct error *err)
{
    if (syscall(SYS_close_range, LAUNCHER_PLAN_FD + 1, ~0U, 0) < 0)
        return error_set(err, errno, "close inherited descriptors");

    struct plan plan;
    struct cgroups cgroups = { 0 };
    TRY(plan_load(&plan, LAUNCHER_PLAN_FD, err));
    if (plan.header.cgroups)
        cgroups_acquire(&cgroups, plan.header.cgroup_name);

    pid_t launcher = start_launcher(&plan, &cgroups, err);
    if (launcher > 0) {
        close(LAUNCHER_CONTROL_FD);
        waitpid(launcher, NULL, 0);
    }
    cgroups_release(&cgroups);
    free(plan.steps);
    return MIN(launcher, 0);
}

int main(void)
{
    struct error err;
    detach_from_server();
    if (run_janitor(&err) == 0)
        return 0;
    verdict_send(LAUNCHER_CONTROL_FD, 0, &err);
    return 1;
}
