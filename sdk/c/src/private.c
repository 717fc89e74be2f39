#include "private.h"

#include "base/alloc.h"
#include "base/io.h"
#include "base/text.h"
#include "failure.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define START_TIMEOUT_MS (5 * 60 * 1000) /* A cluster's credentials may need a login. */
#define MAX_URL_SIZE 4096

extern char **environ;

DEFINE_SCOPED(FILE *, fclose)
DEFINE_SCOPED(struct private_server *, sdk_private_stop)

/* The server must not keep the program's pipes and sockets open. Gives the flag that this needs. */
static int close_the_rest(posix_spawn_file_actions_t *actions UNUSED)
{
#if defined(__APPLE__)
    return POSIX_SPAWN_CLOEXEC_DEFAULT;
#else
#if __GLIBC__ * 100 + __GLIBC_MINOR__ >= 234
    posix_spawn_file_actions_addclosefrom_np(actions, STDERR_FILENO + 1);
#endif
    return 0;
#endif
}

/* In its own session, out of reach of the terminal's signals. Returns 0 or an errno. */
static int spawn(const char *program, const int stdio[3], pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = 0; fd < 3; fd++)
        posix_spawn_file_actions_adddup2(&actions, stdio[fd], fd);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    int flags = POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF;
    posix_spawnattr_setflags(&attributes, (short)(flags | close_the_rest(&actions)));

    char *argv[] = { (char *)program, (char *)"server", (char *)"--private", NULL };
    int result = posix_spawnp(pid, program, &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return result;
}

static char *read_url(int fd)
{
    struct deadline until = deadline_in_ms(START_TIMEOUT_MS);
    char line[MAX_URL_SIZE];
    size_t size = 0;

    io_set_nonblocking(fd);
    while (size < sizeof line) {
        ssize_t count = io_read(fd, line + size, sizeof line - size, until);
        if (count <= 0)
            break;
        size += (size_t)count;
        if (line[size - 1] == '\n')
            return xmemdup(line, size - 1);
    }
    return NULL;
}

static int report_last_words(FILE *log, sandboxed_error *error)
{
    char text[900];
    if (fseek(log, -(long)sizeof text, SEEK_END) < 0)
        fseek(log, 0, SEEK_SET);
    struct slice words = slice_trim((struct slice){ text, fread(text, 1, sizeof text, log) });
    return sdk_fail(error, CODE_SERVER_START_FAILED, "the private server did not start: %.*s",
                    (int)words.size, words.data);
}

int sdk_private_start(struct private_server **out, sandboxed_error *error)
{
    const char *program = getenv("SANDBOXED_BIN");
    if (!program || !*program)
        program = "sandboxed";

    scoped(sdk_private_stop) struct private_server *server = NEW(struct private_server);
    int input[2] = { -1, -1 }, output[2] = { -1, -1 };
    bool piped = io_pipe(input) == 0 && io_pipe(output) == 0;
    scoped_fd int its_input = input[0];
    scoped_fd int its_output = output[1];
    scoped_fd int announcement = output[0];
    server->lifeline = input[1];
    server->parent = getpid();

    scoped(fclose) FILE *log = piped ? tmpfile() : NULL;
    if (!log || fcntl(fileno(log), F_SETFD, FD_CLOEXEC) < 0)
        return sdk_fail(error, CODE_SERVER_START_FAILED, "cannot start a private server: %s",
                        strerror(errno));

    pid_t pid;
    int failure = spawn(program, (int[]){ its_input, its_output, fileno(log) }, &pid);
    if (failure)
        return sdk_fail(error, CODE_SERVER_START_FAILED,
                        "cannot run %s: %s; install sandboxed, or set SANDBOXED_BIN to the program "
                        "or SANDBOXED_URL to a server",
                        program, strerror(failure));
    server->pid = pid;
    fd_close(&its_output);

    server->url = read_url(announcement);
    if (!server->url || !text_starts_with(server->url, "unix:"))
        return report_last_words(log, error);
    *out = MOVE(server);
    return 0;
}

void sdk_private_stop(struct private_server *server)
{
    if (!server)
        return;
    fd_close(&server->lifeline);

    /* The signal is for when a forked child still holds the lifeline. */
    if (server->pid > 0 && server->parent == getpid() && waitpid(server->pid, NULL, WNOHANG) == 0) {
        kill(server->pid, SIGTERM);
        while (waitpid(server->pid, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    free(server->url);
    free(server);
}
