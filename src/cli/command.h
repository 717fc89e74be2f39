/* Commands and their options. main.c has the table of commands, parses the arguments, answers
 * --help and prints a command's failure. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

#define EXIT_USAGE 2
#define EXIT_OWN_FAILURE 125 /* Of a command that passes a program's exit code through. */

/* A table ends with a row of zeroes. */
struct command_option {
    const char *name;    /* "port", for --port */
    char letter;         /* 'p', or 0 */
    const char *value;   /* "PORT", or NULL for a switch */
    const char *help;    /* A phrase, with no full stop. */
    const char *setting; /* The key that configuration_load sets from it, or NULL. */
};

/* What was typed after the command's name. */
struct arguments {
    const struct command *command;
    struct strings options; /* NAME=VALUE in order, with repeats; a switch has the value "true". */
    struct strings operands;
};

struct command {
    const char *name;
    const char *operands; /* For the usage line: "SANDBOX COMMAND...", or "". */
    const char *summary;  /* A phrase for the list of commands. */
    const char *details;  /* Paragraphs for its own help, ending with a line break; or NULL. */
    const struct command_option *options[3]; /* Its own table, and any that it shares. */
    size_t min_operands, max_operands;

    /* From this operand on (counted from 1) nothing is an option, as after "--"; 0 for never. */
    size_t verbatim_from;

    /* Its failures and usage errors exit with EXIT_OWN_FAILURE, not with 1 and EXIT_USAGE. */
    bool passes_exit_code;

    /* Gives the exit code, or a negative errno with `err` set. SIGPIPE is ignored. */
    int (*run)(const struct arguments *arguments, struct error *err);
};

/* The last value that was given for the option, or NULL. */
const char *argument_text(const struct arguments *arguments, const char *name);
bool argument_given(const struct arguments *arguments, const char *name);

/* Adds every value of a repeated option to `out`. */
void argument_list(const struct arguments *arguments, const char *name, struct strings *out);

/* Leaves *out alone where the option is absent. */
int argument_number(const struct arguments *arguments, const char *name, double *out,
                    struct error *err);

int arguments_parse(const struct command *command, char *const *words, struct arguments *out,
                    struct error *err);
void arguments_clear(struct arguments *arguments);

/* All of the command's options in order, --help last, and then NULL. */
const struct command_option *command_option_at(const struct command *command, size_t index);
