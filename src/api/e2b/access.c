#include "api/e2b/access.h"

#include "base/alloc.h"
#include "base/text.h"
#include "core/token.h"
#include "support/crypto.h"

#include <string.h>

#define MAX_CREDENTIALS_SIZE 256

static const char *const purposes[] = {
    [ACCESS_FULL] = "e2b-access", [ACCESS_TRAFFIC] = "e2b-traffic"
};

char *access_token(const struct core *core, enum access_kind kind, const struct record *record)
{
    scoped_free char *text = xformat("%s:%s", record->id, record->tenant);
    return token_sign(core, purposes[kind], text);
}

/* The tenant's name, from a token that is good for this sandbox; or NULL. */
static char *tenant_in_token(const struct api_request *request, enum access_kind kind,
                             const char *header, const char *id)
{
    scoped_free char *text =
        token_verify(request->core, purposes[kind], http_header(request->http, header));
    struct slice rest = slice_of(text);
    return text && slice_is(slice_cut(&rest, ':'), id) ? xmemdup(rest.data, rest.size) : NULL;
}

struct signed_url {
    const struct core *core;
    const char *signature, *path, *operation, *user, *expiry;
};

static bool was_signed_for(const struct record *record, void *context)
{
    const struct signed_url *url = context;
    scoped_free char *token = access_token(url->core, ACCESS_FULL, record);
    scoped_free char *text = xformat("%s:%s:%s:%s%s%s", url->path ? url->path : "", url->operation,
                                     url->user ? url->user : "", token, url->expiry ? ":" : "",
                                     url->expiry ? url->expiry : "");
    struct digest digest = digest_sha256(slice_of(text));

    scoped_buffer struct buffer expected = BUFFER(MAX_CREDENTIALS_SIZE);
    buffer_append_text(&expected, "v1_");
    base64_encode(&expected, (struct slice){ (const char *)digest.bytes, DIGEST_SIZE });
    struct slice padded = buffer_slice(&expected);
    return !expected.failure && secrets_equal(slice_cut(&padded, '='), slice_of(url->signature));
}

/* Such a URL names no sandbox, so each one's token is tried. */
static int find_by_signature(const struct api_request *request, struct record *out,
                             struct error *err)
{
    const struct http_request *http = request->http;
    struct signed_url url = {
        .core = request->core,
        .signature = http_query(http, "signature"),
        .path = http_query(http, "path"),
        .operation = text_equal(http_method(http), "POST") ? "write" : "read",
        .user = http_query(http, "username"),
        .expiry = http_query(http, "signature_expiration"),
    };

    int64_t expiry = 0;
    if (url.expiry && (text_to_integer(url.expiry, &expiry) < 0 || expiry < clock_wall_ms() / 1000))
        return error_fail(err, ERROR_UNAUTHORIZED, "the URL's signature has expired");
    if (!url.signature || token_find_sandbox(request->core, was_signed_for, &url, out, err) < 0)
        return error_fail(err, ERROR_UNAUTHORIZED, "the URL has no signature of a running sandbox");
    return 0;
}

int access_authenticate(struct api_request *request, struct error *err)
{
    const char *id = http_header(request->http, SANDBOX_ID_HEADER);
    if (!id) {
        scoped_record struct record record = { 0 };
        TRY(find_by_signature(request, &record, err));
        return api_act_as(request, record.tenant, err);
    }

    scoped_free char *tenant = tenant_in_token(request, ACCESS_FULL, "X-Access-Token", id);
    if (!tenant && text_starts_with(http_path(request->http), "/contexts"))
        tenant = tenant_in_token(request, ACCESS_TRAFFIC, "E2B-Traffic-Access-Token", id);
    if (!tenant)
        return error_fail(err, ERROR_UNAUTHORIZED,
                          "the access token is missing, or not this sandbox's; connect again");
    return api_act_as(request, tenant, err);
}

int access_find(const struct api_request *request, const char *id, struct sandbox **out,
                struct error *err)
{
    scoped(sandbox_release) struct sandbox *box = NULL;
    int result = sandbox_find(&request->caller, id, NULL, &box, err);
    if (result < 0 && err->code != ERROR_CONFLICT)
        return result;
    if (result < 0 || !text_equal(sandbox_record(box)->id, id))
        return error_fail(err, ERROR_SANDBOX_NOT_FOUND, "\"%s\" is a sandbox's name, not its id",
                          id);
    *out = MOVE(box);
    return 0;
}

static int check_user(const struct http_request *http, const struct record *record,
                      struct error *err)
{
    static const char scheme[] = "Basic ";
    const char *authorization = http_header(http, "Authorization");
    struct slice user = slice_of(http_query(http, "username"));

    scoped_buffer struct buffer credentials = BUFFER(MAX_CREDENTIALS_SIZE);
    if (!user.size && authorization && text_starts_with(authorization, scheme)) {
        if (base64_decode(&credentials, slice_of(authorization + strlen(scheme))) < 0)
            return error_fail(err, ERROR_INVALID_REQUEST, "the Authorization header names no user");
        struct slice rest = buffer_slice(&credentials);
        user = slice_cut(&rest, ':');
    }

    const char *only = record->shape.root ? "root" : "user";
    if (user.size && !slice_is(user, only))
        return error_fail(
            err, ERROR_INVALID_REQUEST,
            "running as \"%.*s\" is not supported: everything in this sandbox runs as \"%s\"",
            (int)user.size, user.data, only);
    return 0;
}

int access_enter(const struct api_request *request, struct sandbox **out, struct error *err)
{
    scoped_record struct record signed_for = { 0 };
    const char *id = http_header(request->http, SANDBOX_ID_HEADER);
    if (!id)
        TRY(find_by_signature(request, &signed_for, err));

    scoped(sandbox_release) struct sandbox *box = NULL;
    TRY(access_find(request, id ? id : signed_for.id, &box, err));
    TRY(check_user(request->http, sandbox_record(box), err));
    *out = MOVE(box);
    return 0;
}
