#include "failure.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void sdk_record_failure(sandboxed_error *error, int status, const char *code, const char *format,
                        ...)
{
    if (!error)
        return;
    error->status = status;
    text_copy(error->code, sizeof error->code, code);

    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);

    struct slice message = slice_of(error->message);
    error->message[message.size - utf8_incomplete_tail(message)] = '\0';
}

void sdk_record_refusal(sandboxed_error *error, int status, struct slice body)
{
    scoped_json json_t *reply = NULL;
    json_parse(body, &reply, NULL);

    const char *code = json_text_at(reply, "code");
    const char *message = json_string_value(json_at(reply, "error"));
    if (code && message)
        sdk_record_failure(error, status, code, "%s", message);
    else
        sdk_record_failure(error, status, CODE_INVALID_RESPONSE,
                           "the answer, with HTTP status %d, is not from a sandboxed server",
                           status);
}
