#include "api/e2b/body.h"
#include "base/alloc.h"

#define ZLIB_CONST
#include <zlib.h>

#define GZIP_ONLY 16

struct gunzip {
    struct source input;
    z_stream zlib;
    bool is_between_members; /* A gzip file may be several, one after another. */
    char output[65536];
};

int gunzip_open(struct source input, struct gunzip **out, struct error *err)
{
    scoped_free struct gunzip *gunzip = NEW(struct gunzip);
    gunzip->input = input;
    if (inflateInit2(&gunzip->zlib, GZIP_ONLY + MAX_WBITS) != Z_OK)
        return error_set(err, ENOMEM, "begin to decompress");
    *out = MOVE(gunzip);
    return 0;
}

static int read_inflated(void *context, struct slice *out, struct error *err)
{
    struct gunzip *gunzip = context;
    z_stream *zlib = &gunzip->zlib;
    *out = (struct slice){ gunzip->output, 0 };

    while (!out->size) {
        if (!zlib->avail_in) {
            struct slice bytes = { 0 };
            TRY(gunzip->input.read(gunzip->input.context, &bytes, err));
            if (!bytes.size)
                return gunzip->is_between_members
                           ? 0
                           : error_fail(err, ERROR_INVALID_REQUEST, "the gzip data is cut short");
            zlib->next_in = (const Bytef *)bytes.data;
            zlib->avail_in = (uInt)bytes.size;
        }

        zlib->next_out = (Bytef *)gunzip->output;
        zlib->avail_out = sizeof(gunzip->output);
        int status = inflate(zlib, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            return error_fail(err, ERROR_INVALID_REQUEST, "the body is not valid gzip");
        out->size = sizeof(gunzip->output) - zlib->avail_out;
        gunzip->is_between_members = status == Z_STREAM_END;
        if (gunzip->is_between_members)
            inflateReset(zlib);
    }
    return 0;
}

struct source gunzip_source(struct gunzip *gunzip)
{
    return (struct source){ read_inflated, gunzip };
}

void gunzip_close(struct gunzip *gunzip)
{
    inflateEnd(&gunzip->zlib);
    free(gunzip);
}
