#include "core/internal/transcript.h"

#include "base/text.h"
#include "support/json.h"

#include <string.h>

#define MIN_CAP ((size_t)16 << 10)

/* For one display, and for all that a result holds. Parsed values cost far more than their text. */
#define MAX_DISPLAY_BYTES ((size_t)16 << 20)
#define MAX_DISPLAY_VALUES 200000
#define VALUE_COST 100

void transcript_begin(struct transcript *transcript)
{
    transcript->streams[WIRE_STDOUT].capture = CAPTURE(transcript->cap);
    transcript->streams[WIRE_STDERR].capture = CAPTURE(transcript->cap);
    transcript->both = CAPTURE(2 * transcript->cap);
    transcript->joined = BUFFER(WIRE_MAX_DATA + sizeof transcript->streams->held);
    transcript->line = BUFFER(MAX_DISPLAY_BYTES);
}

/* ---- Text ---- */

static void keep_text(struct transcript *transcript, struct capture *own, struct slice bytes)
{
    struct capture *both = &transcript->both;
    if (!loan_extend(&transcript->loan,
                     capture_growth(own, bytes.size) + capture_growth(both, bytes.size))) {
        capture_limit(own, MIN_CAP);
        capture_limit(both, MIN_CAP);
    }
    capture_add(own, bytes);
    capture_add(both, bytes);
}

/* Puts what was held in front, and holds what ends inside a character. */
static struct slice whole_characters(struct transcript *transcript, struct text_stream *stream,
                                     struct slice bytes)
{
    if (stream->held_size > 0) {
        buffer_resize(&transcript->joined, 0);
        buffer_append(&transcript->joined, stream->held, stream->held_size);
        buffer_append(&transcript->joined, bytes.data, bytes.size);
        bytes = buffer_slice(&transcript->joined);
    }
    stream->held_size = transcript->is_binary ? 0 : utf8_incomplete_tail(bytes);
    bytes.size -= stream->held_size;
    memcpy(stream->held, bytes.data + bytes.size, stream->held_size);
    return bytes;
}

/* A reader that resumes here is sent the held bytes again, unless others have followed them. */
static uint64_t resume_offset(const struct transcript *transcript)
{
    size_t held =
        transcript->channel == WIRE_EVENTS ? 0 : transcript->streams[transcript->channel].held_size;
    return transcript->offset - MIN(held, transcript->run_size);
}

static bool pass_text(struct transcript *transcript, enum wire_channel channel, struct slice bytes,
                      struct event *out)
{
    if (bytes.size == 0)
        return false;
    if (transcript->mode == OUTPUT_CAPTURED) {
        keep_text(transcript, &transcript->streams[channel].capture, bytes);
        return false;
    }
    *out = (struct event){ .kind = channel == WIRE_STDOUT ? EVENT_STDOUT : EVENT_STDERR,
                           .bytes = bytes,
                           .offset = resume_offset(transcript) };
    return true;
}

/* ---- A session driver's lines ---- */

/* At least as many as the JSON holds. */
static size_t count_values(struct slice json)
{
    size_t count = 1;
    bool is_quoted = false;
    for (size_t i = 0; i < json.size; i++) {
        char c = json.data[i];
        if (c == '\\')
            i++;
        else if (c == '"')
            is_quoted = !is_quoted;
        else
            count += !is_quoted && (c == ',' || c == '[' || c == '{');
    }
    return count;
}

static json_t *text_field(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_string(value) ? json_incref(value) : json_string("");
}

static void keep_exception(struct transcript *transcript, const json_t *told)
{
    json_decref(transcript->exception);
    transcript->exception =
        json_pack("{so so so}", "name", text_field(told, "name"), "message",
                  text_field(told, "message"), "traceback", text_field(told, "traceback"));
}

/* Code can write lines of its own to the driver's pipe, so one that makes no sense is skipped. */
static bool pass_line(struct transcript *transcript, struct slice line, struct event *out)
{
    struct slice word = slice_cut(&line, ' ');
    bool is_exception = slice_is(word, "exception"), is_value = slice_is(word, "result");
    if (!is_exception && !is_value && !slice_is(word, "display"))
        return false;

    size_t values = count_values(line), cost = line.size + values * VALUE_COST;
    bool is_kept = transcript->mode == OUTPUT_CAPTURED && !is_exception;
    bool fits = is_kept ? transcript->display_bytes + line.size <= MAX_DISPLAY_BYTES &&
                              transcript->display_values + values <= MAX_DISPLAY_VALUES
                        : values <= MAX_DISPLAY_VALUES;
    if (!fits || !loan_extend(&transcript->loan, cost)) {
        transcript->is_incomplete = true;
        return false;
    }

    scoped_json json_t *value = NULL;
    bool is_valid = json_parse(line, &value, NULL) == 0 && json_is_object(value);
    if (is_valid && is_kept) {
        transcript->display_bytes += line.size;
        transcript->display_values += values;
        transcript->displays = transcript->displays ? transcript->displays : json_array();
        json_array_append(transcript->displays, value);
        return false;
    }

    transcript->loan.held -= cost;
    if (is_valid && is_exception)
        keep_exception(transcript, value);
    if (!is_valid || is_exception)
        return false;
    transcript->display = MOVE(value);
    *out =
        (struct event){ EVENT_DISPLAY, .display = transcript->display, .is_cell_value = is_value };
    return true;
}

static void forget_line(struct transcript *transcript)
{
    transcript->loan.held -= transcript->line.size;
    buffer_clear(&transcript->line);
}

static void extend_line(struct transcript *transcript, struct slice piece)
{
    if (transcript->is_line_dropped)
        return;
    if (loan_extend(&transcript->loan, piece.size)) {
        if (buffer_append(&transcript->line, piece.data, piece.size) == 0)
            return;
        transcript->loan.held -= piece.size;
    }
    forget_line(transcript);
    transcript->is_line_dropped = transcript->is_incomplete = true;
}

static bool next_display(struct transcript *transcript, struct event *out)
{
    while (transcript->unread.size > 0) {
        size_t available = transcript->unread.size;
        struct slice piece = slice_cut(&transcript->unread, '\n');
        extend_line(transcript, piece);
        if (piece.size == available)
            break;

        bool has_event = pass_line(transcript, buffer_slice(&transcript->line), out);
        forget_line(transcript);
        transcript->is_line_dropped = false;
        if (has_event)
            return true;
    }
    return false;
}

/* ---- The whole ---- */

static void note_gap(struct transcript *transcript, uint64_t size)
{
    transcript->missed_bytes = size;
    for (size_t i = 0; i < COUNT_OF(transcript->streams); i++)
        transcript->missed_bytes += EXCHANGE(transcript->streams[i].held_size, 0);
    transcript->is_incomplete |= transcript->mode == OUTPUT_CAPTURED;
}

bool transcript_feed(struct transcript *transcript, const struct message *output)
{
    if (output->channel < WIRE_STDOUT || output->channel > WIRE_EVENTS || output->offset < 0)
        return false;
    if (transcript->has_offsets) {
        if ((uint64_t)output->offset > transcript->offset)
            note_gap(transcript, (uint64_t)output->offset - transcript->offset);
        transcript->offset = (uint64_t)output->offset;
    }
    if (transcript->channel != output->channel)
        transcript->run_size = 0;
    transcript->channel = (enum wire_channel)output->channel;
    transcript->unread = output->data;
    return true;
}

void transcript_end(struct transcript *transcript)
{
    transcript->has_ended = true;
}

static bool next_text(struct transcript *transcript, struct event *out)
{
    struct text_stream *stream = &transcript->streams[transcript->channel];
    struct slice bytes = EXCHANGE(transcript->unread, (struct slice){ 0 });
    stream->total += bytes.size;
    transcript->offset += bytes.size;
    transcript->run_size += bytes.size;
    return pass_text(transcript, transcript->channel, whole_characters(transcript, stream, bytes),
                     out);
}

bool transcript_next(struct transcript *transcript, struct event *out)
{
    json_decref(MOVE(transcript->display));
    uint64_t missed = EXCHANGE(transcript->missed_bytes, 0);
    if (missed > 0 && transcript->mode == OUTPUT_STREAMED) {
        *out = (struct event){ EVENT_GAP, .offset = transcript->offset, .missed_bytes = missed };
        return true;
    }
    if (transcript->unread.size > 0)
        return transcript->channel == WIRE_EVENTS ? next_display(transcript, out)
                                                  : next_text(transcript, out);

    for (enum wire_channel i = WIRE_STDOUT; transcript->has_ended && i <= WIRE_STDERR; i++) {
        struct text_stream *stream = &transcript->streams[i];
        struct slice rest = { stream->held, EXCHANGE(stream->held_size, 0) };
        if (pass_text(transcript, i, rest, out))
            return true;
    }
    return false;
}

void transcript_finish(struct transcript *transcript, struct result *result)
{
    struct text_stream *out = &transcript->streams[WIRE_STDOUT];
    struct text_stream *err = &transcript->streams[WIRE_STDERR];
    bool is_text = !transcript->is_binary;
    bool is_cut = capture_has_overflowed(&out->capture) || capture_has_overflowed(&err->capture) ||
                  capture_has_overflowed(&transcript->both);

    result->is_binary = transcript->is_binary;
    result->truncated = is_cut || transcript->is_incomplete;
    result->stdout_bytes = MAX(result->stdout_bytes, out->total);
    result->stderr_bytes = MAX(result->stderr_bytes, err->total);
    result->stdout_text = capture_take(&out->capture, transcript->cap, is_text);
    result->stderr_text = capture_take(&err->capture, transcript->cap, is_text);
    result->output = capture_take(&transcript->both, is_cut ? transcript->cap : SIZE_MAX, is_text);
    if (result->in_session) {
        result->displays = transcript->displays ? MOVE(transcript->displays) : json_array();
        result->exception = MOVE(transcript->exception);
    }
}

void transcript_clear(struct transcript *transcript)
{
    loan_repay(&transcript->loan);
    buffer_clear(&transcript->streams[WIRE_STDOUT].capture.bytes);
    buffer_clear(&transcript->streams[WIRE_STDERR].capture.bytes);
    buffer_clear(&transcript->both.bytes);
    buffer_clear(&transcript->joined);
    buffer_clear(&transcript->line);
    json_decref(transcript->display);
    json_decref(transcript->displays);
    json_decref(transcript->exception);
    *transcript = (struct transcript){ 0 };
}
