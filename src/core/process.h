/* What lives on in a sandbox between calls: background processes, terminals and sessions.
 * An unknown pid or session is ERROR_NOT_FOUND. */
#pragma once

#include "core/execution.h"

struct process_request {
    struct execute_request execute; /* With no session, and by default no timeout. */
    bool has_terminal;
    struct amount cols, rows;
    bool close_input; /* Otherwise it stays open for process_write, unless `stdin` was given. */
    const char *note; /* A front's own, of up to 64 KiB, which the list gives back. */
};

/* The pid is the one seen inside. */
int process_start(struct sandbox *box, const struct process_request *request, int64_t *pid,
                  struct error *err);

/* The same, and attached from the first byte, so that none is missed. The output is exact bytes. */
int process_follow(struct sandbox *box, const struct process_request *request,
                   struct execution **out, struct error *err);

struct process_info {
    int64_t pid;
    char *command; /* For people. */
    char *note;    /* Or NULL. */
    bool is_running;
    bool has_terminal;
    int64_t started_at_ms;
    uint64_t output_bytes; /* The offset of the end of its output so far. */
};

struct process_list {
    struct process_info *items;
    size_t count;
};

int process_list(struct sandbox *box, struct process_list *out, struct error *err);
void process_list_clear(struct process_list *list);

struct process_state {
    struct process_info info;
    struct result result; /* Once it is no longer running, with the output that is still kept. */
};

struct inspect_request {
    struct amount wait_seconds; /* For it to end; 0 by default. */
    struct amount max_output_bytes;
    const char *encoding;
};

int process_inspect(struct sandbox *box, int64_t pid, const struct inspect_request *request,
                    struct process_state *out, struct error *err);
void process_state_clear(struct process_state *state);

/* Streams its output from an offset, which counts both streams, and last its result. A terminal's
 * output is all EVENT_STDOUT. An offset past the end means "from now on". */
int process_attach(struct sandbox *box, int64_t pid, uint64_t offset, bool exact_bytes,
                   struct execution **out, struct error *err);

int process_write(struct sandbox *box, int64_t pid, struct slice bytes, bool then_close,
                  struct error *err);

/* Takes "SIGTERM", "term" or "15". */
int process_signal(struct sandbox *box, int64_t pid, const char *signal, struct error *err);
int process_resize(struct sandbox *box, int64_t pid, struct amount cols, struct amount rows,
                   struct error *err);

/* A session begins with the first execution that names it, in that call's `cwd`. */
struct session_info {
    char *name;
    char *language;
    char *cwd; /* As it was given then, or NULL. */
    bool is_busy;
    int64_t started_at_ms;
};

struct session_list {
    struct session_info *items;
    size_t count;
};

int session_list(struct sandbox *box, struct session_list *out, struct error *err);
void session_list_clear(struct session_list *list);
int session_end(struct sandbox *box, const char *name, struct error *err);

/* Drops its state, and keeps its name, language and directory. */
int session_restart(struct sandbox *box, const char *name, struct error *err);
