#include "cli/command.h"

#include "base/alloc.h"
#include "base/text.h"

#include <string.h>

const struct command_option *command_option_at(const struct command *command, size_t index)
{
    static const struct command_option help = { "help", 'h', NULL, "show this help" };

    for (size_t table = 0; table < COUNT_OF(command->options); table++)
        for (const struct command_option *option = command->options[table]; option && option->name;
             option++)
            if (index-- == 0)
                return option;
    return index == 0 ? &help : NULL;
}

struct parser {
    struct arguments *out;
    char *const *words; /* Those that are left. */
};

/* `attached` is what followed "=" or the letter, or NULL. */
static int take_option(struct parser *parser, const struct command_option *option,
                       const char *attached, struct error *err)
{
    if (!option->value && attached)
        return error_fail(err, ERROR_INVALID_REQUEST, "--%s takes no value", option->name);
    if (option->value && !attached && !*parser->words)
        return error_fail(err, ERROR_INVALID_REQUEST, "--%s needs a value: %s", option->name,
                          option->value);

    const char *value = attached;
    if (!value)
        value = option->value ? *parser->words++ : "true";
    strings_adopt(&parser->out->options, xformat("%s=%s", option->name, value));
    return 0;
}

static int take_long(struct parser *parser, const char *word, struct error *err)
{
    const char *equals = strchr(word, '=');
    scoped_free char *name = xmemdup(word, strcspn(word, "="));
    struct suggestion nearest = { .typed = name };
    const struct command_option *option;

    for (size_t i = 0; (option = command_option_at(parser->out->command, i)); i++) {
        if (text_equal(option->name, name))
            return take_option(parser, option, equals ? equals + 1 : NULL, err);
        suggestion_offer(&nearest, option->name);
    }
    if (nearest.best)
        return error_fail(err, ERROR_INVALID_REQUEST, "unknown option --%s; did you mean --%s?",
                          name, nearest.best);
    return error_fail(err, ERROR_INVALID_REQUEST, "unknown option --%s", name);
}

static int take_letters(struct parser *parser, const char *letters, struct error *err)
{
    for (; *letters; letters++) {
        const struct command_option *option;
        size_t i = 0;

        while ((option = command_option_at(parser->out->command, i++)) &&
               option->letter != *letters)
            continue;
        if (!option)
            return error_fail(err, ERROR_INVALID_REQUEST, "unknown option -%c", *letters);
        if (option->value)
            return take_option(parser, option,
                               letters[1] ? letters + 1 + (letters[1] == '=') : NULL, err);
        TRY(take_option(parser, option, NULL, err));
    }
    return 0;
}

static int check_operands(const struct arguments *arguments, struct error *err)
{
    const struct command *command = arguments->command;

    if (arguments->operands.count < command->min_operands)
        return error_fail(err, ERROR_INVALID_REQUEST, "%s needs %s", command->name,
                          command->operands);
    if (arguments->operands.count > command->max_operands)
        return error_fail(err, ERROR_INVALID_REQUEST, "unexpected argument \"%s\"",
                          arguments->operands.items[command->max_operands]);
    return 0;
}

int arguments_parse(const struct command *command, char *const *words, struct arguments *out,
                    struct error *err)
{
    struct parser parser = { out, words };
    bool verbatim = false;

    out->command = command;
    while (*parser.words) {
        const char *word = *parser.words++;

        if (verbatim || word[0] != '-' || word[1] == '\0') {
            strings_add(&out->operands, word);
            verbatim |= out->operands.count == command->verbatim_from;
        } else if (text_equal(word, "--")) {
            verbatim = true;
        } else {
            TRY(word[1] == '-' ? take_long(&parser, word + 2, err)
                               : take_letters(&parser, word + 1, err));
        }
    }
    return argument_given(out, "help") ? 0 : check_operands(out, err);
}

void arguments_clear(struct arguments *arguments)
{
    strings_clear(&arguments->options);
    strings_clear(&arguments->operands);
}

static const char *value_for(const char *option, const char *name)
{
    size_t length = strlen(name);
    return strncmp(option, name, length) == 0 && option[length] == '=' ? option + length + 1 : NULL;
}

const char *argument_text(const struct arguments *arguments, const char *name)
{
    const char *value = NULL;

    for (size_t i = arguments->options.count; i > 0 && !value; i--)
        value = value_for(arguments->options.items[i - 1], name);
    return value;
}

bool argument_given(const struct arguments *arguments, const char *name)
{
    return argument_text(arguments, name) != NULL;
}

void argument_list(const struct arguments *arguments, const char *name, struct strings *out)
{
    for (size_t i = 0; i < arguments->options.count; i++) {
        const char *value = value_for(arguments->options.items[i], name);
        if (value)
            strings_add(out, value);
    }
}

int argument_number(const struct arguments *arguments, const char *name, double *out,
                    struct error *err)
{
    const char *text = argument_text(arguments, name);

    if (text && text_to_number(text, out) < 0)
        return error_fail(err, ERROR_INVALID_REQUEST, "--%s needs a number, not \"%s\"", name,
                          text);
    return 0;
}
