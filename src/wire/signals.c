#include "wire/message.h"

#include <strings.h>

/* As Linux numbers them on amd64 and arm64, whatever system the server runs on. */
static const char *const names[] = {
    NULL,        "SIGHUP",  "SIGINT",    "SIGQUIT", "SIGILL",   "SIGTRAP", "SIGABRT", "SIGBUS",
    "SIGFPE",    "SIGKILL", "SIGUSR1",   "SIGSEGV", "SIGUSR2",  "SIGPIPE", "SIGALRM", "SIGTERM",
    "SIGSTKFLT", "SIGCHLD", "SIGCONT",   "SIGSTOP", "SIGTSTP",  "SIGTTIN", "SIGTTOU", "SIGURG",
    "SIGXCPU",   "SIGXFSZ", "SIGVTALRM", "SIGPROF", "SIGWINCH", "SIGIO",   "SIGPWR",  "SIGSYS",
};

const char *wire_signal_name(int64_t number)
{
    return number > 0 && number < (int64_t)COUNT_OF(names) ? names[number] : NULL;
}

int wire_signal_number(const char *name)
{
    for (size_t i = 1; i < COUNT_OF(names); i++)
        if (strcasecmp(name, names[i]) == 0 || strcasecmp(name, names[i] + 3) == 0)
            return (int)i;
    return 0;
}
