#include "result.h"

#include "base/alloc.h"
#include "base/text.h"
#include "client.h"
#include "fields.h"

struct owned_result {
    sandboxed_result result;
    json_t *reply;
    char *text;
    struct buffer decoded[3];
};

/* With somewhere to decode it to, the field is taken to be base64. */
static int read_output(const json_t *reply, const char *name, struct buffer *decoded,
                       sandboxed_bytes *out)
{
    struct slice bytes = json_bytes(json_object_get(reply, name));
    if (decoded) {
        *decoded = BUFFER(SDK_MAX_REPLY);
        TRY(base64_decode(decoded, bytes));
        bytes = buffer_slice(decoded);
    }
    *out = (sandboxed_bytes){ bytes.size > 0 ? bytes.data : "", bytes.size };
    return 0;
}

static int read_result(struct owned_result *owned, bool binary)
{
    const json_t *reply = owned->reply;
    if (!json_text_at(reply, "outcome") || !json_is_integer(json_at(reply, "exit_code")))
        return -EINVAL;

    sandboxed_result *result = &owned->result;
    *result = (sandboxed_result){
        .success = json_is_true(json_at(reply, "success")),
        .exit_code = (int)json_integer_value(json_at(reply, "exit_code")),
        .outcome = sdk_text_at(reply, "outcome"),
        .signal = sdk_text_at(reply, "signal"),
        .error = sdk_text_at(reply, "error"),
        .truncated = json_is_true(json_at(reply, "truncated")),
        .duration_ms = json_number_value(json_at(reply, "duration_ms")),
        .cpu_ms = json_number_value(json_at(reply, "cpu_ms")),
        .compile_ms = json_number_value(json_at(reply, "compile_ms")),
        .peak_memory_bytes = json_integer_value(json_at(reply, "peak_memory_bytes")),
        .display_count = json_array_size(json_at(reply, "displays")),
        .exception_name = sdk_text_at(reply, "exception.name"),
        .exception_message = sdk_text_at(reply, "exception.message"),
        .exception_traceback = sdk_text_at(reply, "exception.traceback"),
        .session_restarted = json_is_true(json_at(reply, "session_restarted")),
        .json = owned->text,
    };
    TRY(read_output(reply, "output", binary ? &owned->decoded[0] : NULL, &result->output));
    TRY(read_output(reply, "stdout", binary ? &owned->decoded[1] : NULL, &result->out));
    return read_output(reply, "stderr", binary ? &owned->decoded[2] : NULL, &result->err);
}

sandboxed_result *sdk_result_new(json_t *reply, bool binary, sandboxed_error *error)
{
    struct owned_result *owned = NEW(struct owned_result);
    owned->reply = json_incref(reply);
    owned->text = sdk_json_text(reply);
    if (read_result(owned, binary) == 0)
        return &owned->result;

    sandboxed_result_free(&owned->result);
    sdk_record_failure(error, 0, CODE_INVALID_RESPONSE, "the server's result is malformed");
    return NULL;
}

const char *sandboxed_result_display(const sandboxed_result *result, size_t index,
                                     const char *mime_type)
{
    const struct owned_result *owned = CONTAINER_OF(result, const struct owned_result, result);
    const json_t *bundle = json_array_get(json_at(owned->reply, "displays"), index);
    return json_string_value(json_object_get(bundle, mime_type));
}

void sandboxed_result_free(sandboxed_result *result)
{
    if (!result)
        return;
    struct owned_result *owned = CONTAINER_OF(result, struct owned_result, result);
    for (size_t i = 0; i < COUNT_OF(owned->decoded); i++)
        buffer_clear(&owned->decoded[i]);
    json_decref(owned->reply);
    free(owned->text);
    free(owned);
}
