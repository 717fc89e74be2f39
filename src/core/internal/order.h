/* A request to run something: checked, and turned into messages for a guest. */
#pragma once

#include "core/execution.h"
#include "core/internal/call.h"
#include "core/process.h"
#include "core/runtime.h"

/* It borrows from the request. All zeroes can be cleared. */
struct order {
    const struct execute_request *request;
    const struct runtime *runtime;
    const char *form;       /* "code", "command", "argv" or "cell" */
    struct message message; /* The EXECUTE. */
    int64_t max_output_bytes;
    bool is_binary;

    struct plan plan;
    struct strings env;
    struct buffer cell, decoded_input;
    struct slice input;
};

#define scoped_order scoped_value(order_release)

/* `language` is the sandbox's. */
int order_call(struct core *core, const char *language, const struct execute_request *request,
               struct order *out, struct error *err);
int order_process(struct core *core, const char *language, const struct process_request *request,
                  struct order *out, struct error *err);

int order_send(const struct order *order, struct call *call, struct error *err);
void order_release(struct order *order);

int check_output_cap(const struct core *core, struct amount bytes, int64_t *out, struct error *err);
int check_terminal_size(struct amount cols, struct amount rows, struct message *out,
                        struct error *err);
