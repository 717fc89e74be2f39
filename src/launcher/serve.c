#include "launcher/serve.h"

#include "base/alloc.h"
#include "base/io.h"
#include "launcher/system.h"

#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct child {
    uint64_t serial;
    pid_t pid;
    bool doomed; /* The server asked for its end, and needs no word of it. */
};

struct children {
    struct child *items;
    size_t count;
    size_t capacity;
};

static void start(const struct workshop *workshop, struct children *children,
                  const struct request *request, int door)
{
    struct error err;
    pid_t pid = sandbox_start(workshop, request, door, &err);
    if (pid < 0) {
        cgroup_remove(workshop->cgroups, request->serial);
        verdict_send(door, 0, &err);
        return;
    }

    if (children->count == children->capacity) {
        children->capacity = MAX(2 * children->capacity, 64);
        children->items = xresize(children->items, children->capacity, sizeof(struct child));
    }
    children->items[children->count++] = (struct child){ .serial = request->serial, .pid = pid };
}

/* The death of a pid namespace's first process takes all the others with it. */
static void doom(struct children *children, uint64_t serial)
{
    for (size_t i = children->count; i-- > 0;) {
        if (children->items[i].serial == serial) {
            children->items[i].doomed = true;
            kill(children->items[i].pid, SIGKILL);
            return;
        }
    }
}

static void bury(const struct cgroups *cgroups, const struct child *child, int status)
{
    if (!child->doomed) {
        struct obituary obituary = { .serial = child->serial, .status = status };
        obituary.out_of_memory = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL &&
                                 cgroup_ran_out_of_memory(cgroups, child->serial);
        send(LAUNCHER_CONTROL_FD, &obituary, sizeof obituary, MSG_NOSIGNAL);
    }
    cgroup_remove(cgroups, child->serial);
}

static void reap(const struct cgroups *cgroups, struct children *children, int signals)
{
    struct signalfd_siginfo info;
    io_read(signals, &info, sizeof info, DEADLINE_NOW);

    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (size_t i = children->count; i-- > 0;) {
            if (children->items[i].pid == pid) {
                bury(cgroups, &children->items[i], status);
                children->items[i] = children->items[--children->count];
                break;
            }
        }
    }
}

static bool receive(struct request *request, int *door)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = { 0 };
    struct msghdr message = {
        .msg_iov = &(struct iovec){ request, sizeof *request },
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };

    if (recvmsg(LAUNCHER_CONTROL_FD, &message, MSG_CMSG_CLOEXEC) <= 0)
        return false;
    if (control.header.cmsg_type == SCM_RIGHTS)
        memcpy(door, CMSG_DATA(&control.header), sizeof *door);
    return true;
}

static bool take_request(const struct workshop *workshop, struct children *children)
{
    static struct request request;
    scoped_fd int door = -1;
    if (!receive(&request, &door))
        return false;

    if (request.kind == REQUEST_KILL)
        doom(children, request.serial);
    else if (door >= 0)
        start(workshop, children, &request, door);
    return true;
}

void serve(const struct workshop *workshop, int signals)
{
    struct children children = { 0 };
    struct pollfd fds[] = { { .fd = LAUNCHER_CONTROL_FD, .events = POLLIN },
                            { .fd = signals, .events = POLLIN } };

    while (io_poll(fds, COUNT_OF(fds), DEADLINE_NEVER) > 0) {
        if (fds[0].revents && !take_request(workshop, &children))
            break;
        if (fds[1].revents)
            reap(workshop->cgroups, &children, signals);
    }
    free(children.items);
}
