/* A program's output, from the guest's messages to events or to the text of a result. */
#pragma once

#include "core/execution.h"
#include "core/internal/capture.h"
#include "core/internal/ledger.h"
#include "wire/message.h"

/* Set the first group of fields, and then call transcript_begin. */
struct transcript {
    struct loan loan;
    enum output_mode mode;
    bool is_binary;
    bool has_offsets; /* It is a background process's, and may have gaps. */
    size_t cap;
    uint64_t offset;

    struct slice unread; /* Of the last message. */
    enum wire_channel channel;
    size_t run_size; /* Bytes in a row on that channel. */
    uint64_t missed_bytes;
    bool has_ended;

    struct text_stream {
        struct capture capture;
        uint64_t total;
        char held[3]; /* The beginning of a character. */
        size_t held_size;
    } streams[2];
    struct capture both;
    struct buffer joined;

    struct buffer line; /* Of a session driver's. */
    bool is_line_dropped;
    json_t *display, *displays, *exception;
    size_t display_bytes, display_values;

    bool is_incomplete;
};

void transcript_begin(struct transcript *transcript);

/* Takes an OUTPUT, which must last until transcript_next gives false. Gives false for nonsense. */
bool transcript_feed(struct transcript *transcript, const struct message *output);

/* There will be no more, so what was held back is let go. */
void transcript_end(struct transcript *transcript);

/* Gives false when it needs another message. Captured output gives no events. */
bool transcript_next(struct transcript *transcript, struct event *out);

/* Moves the output into the result. */
void transcript_finish(struct transcript *transcript, struct result *result);
void transcript_clear(struct transcript *transcript);
