#include "api/e2b/body.h"
#include "base/alloc.h"

#include <string.h>
#include <strings.h>

#define MAX_BOUNDARY 70
#define MAX_HEADERS_SIZE 16384
#define MAX_SKIPPED_SIZE ((size_t)1 << 20) /* Of all that belongs to no file. */

/* Only a backstop: no more is ever held than one piece of the input and one part's headers. */
#define MAX_PENDING_SIZE ((size_t)16 << 20)

struct multipart {
    struct source input;
    char *delimiter; /* CRLF, "--" and the boundary. */
    struct buffer pending;
    size_t used; /* Of `pending`. */
    size_t skipped;
    char *file_name;
};

static bool is_word(struct slice text, const char *word)
{
    return text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

/* Takes a quoted string. Browsers write a quote as %22, and other clients as \". */
static void take_quoted(struct slice *rest, struct buffer *out)
{
    static const char *const escapes[][2] = {
        { "\\\"", "\"" }, { "\\\\", "\\" }, { "%22", "\"" }, { "%0D", "\r" }, { "%0A", "\n" }
    };
    *rest = slice_after(*rest, 1);
    while (rest->size && rest->data[0] != '"') {
        size_t i = 0;
        while (i < COUNT_OF(escapes) && !slice_starts_with(*rest, escapes[i][0]))
            i++;
        bool is_escape = i < COUNT_OF(escapes);
        buffer_append(out, is_escape ? escapes[i][1] : rest->data, 1);
        *rest = slice_after(*rest, is_escape ? strlen(escapes[i][0]) : 1);
    }
    slice_cut(rest, ';');
}

/* From a header such as `form-data; name="file"`. NULL where it is absent, or holds a NUL. */
static char *find_parameter(struct slice header, const char *wanted)
{
    slice_cut(&header, ';');
    while (header.size) {
        struct slice name = slice_trim(slice_cut(&header, '='));
        scoped_buffer struct buffer value = BUFFER(header.size);
        if (slice_starts_with(header, "\"")) {
            take_quoted(&header, &value);
        } else {
            struct slice token = slice_trim(slice_cut(&header, ';'));
            buffer_append(&value, token.data, token.size);
        }
        if (is_word(name, wanted))
            return strlen(buffer_text(&value)) == value.size ? xstrdup(buffer_text(&value)) : NULL;
    }
    return NULL;
}

int multipart_open(const char *content_type, struct source input, struct multipart **out,
                   struct error *err)
{
    scoped_free char *boundary = find_parameter(slice_of(content_type), "boundary");
    if (!boundary || !*boundary || strlen(boundary) > MAX_BOUNDARY)
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "Content-Type needs a boundary of up to %d characters", MAX_BOUNDARY);

    struct multipart *form = NEW(struct multipart);
    *form =
        (struct multipart){ input, xformat("\r\n--%s", boundary), BUFFER(MAX_PENDING_SIZE), 0, 0,
                            NULL };
    buffer_append_text(&form->pending, "\r\n"); /* So that the first delimiter is like the rest. */
    *out = form;
    return 0;
}

static struct slice unread(const struct multipart *form)
{
    return slice_after(buffer_slice(&form->pending), form->used);
}

/* It is only called before the last delimiter, so the input must not end here. */
static int read_more(struct multipart *form, struct error *err)
{
    struct slice bytes = { 0 };
    TRY(form->input.read(form->input.context, &bytes, err));
    if (!bytes.size)
        return error_fail(err, ERROR_INVALID_REQUEST, "the multipart body is cut short");
    buffer_consume(&form->pending, EXCHANGE(form->used, 0));
    if (buffer_append(&form->pending, bytes.data, bytes.size) < 0)
        return error_set(err, ENOMEM, "read the multipart body");
    return 0;
}

/* Stops before the next delimiter, and holds back whatever could be the start of one. */
static int read_contents(void *context, struct slice *out, struct error *err)
{
    struct multipart *form = context;
    size_t length = strlen(form->delimiter);
    for (;;) {
        *out = unread(form);
        const char *found = memmem(out->data, out->size, form->delimiter, length);
        if (found || out->size >= length) {
            out->size = found ? (size_t)(found - out->data) : out->size - length + 1;
            form->used += out->size;
            return 0;
        }
        TRY(read_more(form, err));
    }
}

static int skip(struct multipart *form, size_t size, struct error *err)
{
    form->skipped += size;
    if (form->skipped > MAX_SKIPPED_SIZE)
        return error_fail(err, ERROR_TOO_LARGE, "the multipart body has too much that is no file");
    return 0;
}

static int pass_delimiter(struct multipart *form, struct error *err)
{
    struct slice bytes = { 0 };
    do {
        TRY(read_contents(form, &bytes, err));
        TRY(skip(form, bytes.size, err));
    } while (bytes.size);

    form->used += strlen(form->delimiter);
    while (unread(form).size < 2)
        TRY(read_more(form, err));
    return 0;
}

/* Borrows them, with what was left of the delimiter's line. */
static int read_headers(struct multipart *form, struct slice *out, struct error *err)
{
    for (;;) {
        *out = unread(form);
        const char *end = memmem(out->data, MIN(out->size, MAX_HEADERS_SIZE), "\r\n\r\n", 4);
        if (end) {
            out->size = (size_t)(end - out->data);
            form->used += out->size + 4;
            return 0;
        }
        if (out->size >= MAX_HEADERS_SIZE)
            return error_fail(err, ERROR_TOO_LARGE, "a part's headers are too long");
        TRY(read_more(form, err));
    }
}

/* Empty for a file without a name, and NULL for a part that is no file. */
static char *file_name_in(struct slice headers)
{
    while (headers.size) {
        struct slice value = slice_cut(&headers, '\n');
        if (!is_word(slice_cut(&value, ':'), "Content-Disposition"))
            continue;
        scoped_free char *field = find_parameter(value, "name");
        if (!field || strcmp(field, "file") != 0)
            return NULL;
        char *name = find_parameter(value, "filename");
        return name ? name : xstrdup("");
    }
    return NULL;
}

int multipart_next_file(struct multipart *form, const char **name, struct error *err)
{
    free(MOVE(form->file_name));
    for (;;) {
        struct slice headers = { 0 };
        TRY(pass_delimiter(form, err));
        if (slice_starts_with(unread(form), "--"))
            break;
        TRY(read_headers(form, &headers, err));
        form->file_name = file_name_in(headers);
        if (form->file_name)
            break;
        TRY(skip(form, headers.size + strlen(form->delimiter), err));
    }
    *name = form->file_name;
    return 0;
}

struct source multipart_source(struct multipart *form)
{
    return (struct source){ read_contents, form };
}

void multipart_close(struct multipart *form)
{
    buffer_clear(&form->pending);
    free(form->delimiter);
    free(form->file_name);
    free(form);
}
