/* An upload's bytes, read a piece at a time through gzip and multipart in bounded memory. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Borrows the next bytes, until the next call. They are empty only at the end. */
struct source {
    int (*read)(void *context, struct slice *out, struct error *err);
    void *context;
};

/* Decompresses its input. Data that is cut short or damaged is a failure, never an end. */
struct gunzip;

int gunzip_open(struct source input, struct gunzip **out, struct error *err);
struct source gunzip_source(struct gunzip *gunzip);
void gunzip_close(struct gunzip *gunzip);
DEFINE_SCOPED(struct gunzip *, gunzip_close)

/* Splits multipart/form-data into its files. */
struct multipart;

int multipart_open(const char *content_type, struct source input, struct multipart **out,
                   struct error *err);

/* Moves on to the next part that is named "file", whose file name it borrows; NULL at the end. */
int multipart_next_file(struct multipart *form, const char **name, struct error *err);

/* The contents of that part. */
struct source multipart_source(struct multipart *form);
void multipart_close(struct multipart *form);
DEFINE_SCOPED(struct multipart *, multipart_close)
