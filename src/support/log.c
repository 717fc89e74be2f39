#include "support/log.h"

#include "base/io.h"
#include "base/text.h"
#include "support/json.h"
#include "support/thread.h"

#include <string.h>
#include <unistd.h>

#define MAX_VALUE_SIZE 1024
#define MAX_LINE_SIZE ((size_t)256 << 10)

static const char *const level_names[] = { "debug", "info", "audit", "warning", "error" };

static enum log_level least_level = LOG_LEVEL_WARNING;
static bool writes_json;
static _Thread_local char request_id[129];

void log_configure(enum log_level least, bool as_json)
{
    least_level = least;
    writes_json = as_json;
}

void log_set_request_id(const char *id)
{
    text_copy(request_id, sizeof request_id, id);
}

static bool is_plain_word(const char *text)
{
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at <= ' ' || (unsigned char)*at > '~' || strchr("\"=\\", *at))
            return false;
    return *text;
}

/* Only ASCII comes out: some readers break lines at U+2028, and terminals obey C1 controls. */
static void append_quoted(struct buffer *line, const char *text)
{
    scoped_json json_t *string = json_from_text(text);
    scoped_free char *quoted = json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    buffer_append_text(line, quoted ? quoted : "\"\"");
}

static void append_field(struct buffer *line, struct log_field field)
{
    if (!field.is_number && !field.text)
        return;
    buffer_printf(line, writes_json ? ",\"%s\":" : " %s=", field.key);
    if (field.is_number) {
        buffer_printf(line, "%.15g", field.number);
        return;
    }

    char value[MAX_VALUE_SIZE + 1];
    text_copy(value, sizeof value, field.text);
    if (is_plain_word(value))
        buffer_printf(line, writes_json ? "\"%s\"" : "%s", value);
    else
        append_quoted(line, value);
}

void log_write(enum log_level level, const char *message, const struct log_field *fields)
{
    static pthread_mutex_t one_line_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    if (level < least_level)
        return;

    char now[TIMESTAMP_SIZE];
    timestamp_format(clock_wall_ms(), now);
    scoped_buffer struct buffer line = BUFFER(MAX_LINE_SIZE);
    if (writes_json) {
        buffer_printf(&line, "{\"time\":\"%s\",\"level\":\"%s\"", now, level_names[level]);
        append_field(&line, LOG_TEXT("message", message));
    } else {
        buffer_printf(&line, "%s %-7s %s", now, level_names[level], message);
    }
    append_field(&line, LOG_TEXT("request_id", *request_id ? request_id : NULL));
    for (; fields->key; fields++)
        append_field(&line, *fields);
    buffer_append_text(&line, writes_json ? "}\n" : "\n");

    LOCK_SCOPE(&one_line_at_a_time);
    io_write_all(STDERR_FILENO, line.data, line.size, deadline_in_ms(1000));
}
