#include "core/result.h"

bool result_is_success(const struct result *result)
{
    return result->outcome == OUTCOME_EXITED && result->exit_code == 0;
}

void result_clear(struct result *result)
{
    buffer_clear(&result->stdout_text);
    buffer_clear(&result->stderr_text);
    buffer_clear(&result->output);
    json_decref(result->displays);
    json_decref(result->exception);
    *result = (struct result){ 0 };
}

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[] = {
        [OUTCOME_EXITED] = "exited",
        [OUTCOME_SIGNALED] = "signaled",
        [OUTCOME_TIMEOUT] = "timeout",
        [OUTCOME_OUT_OF_MEMORY] = "out_of_memory",
        [OUTCOME_COMPILE_ERROR] = "compile_error",
        [OUTCOME_CANCELLED] = "cancelled",
        [OUTCOME_LOST] = "lost",
    };
    return names[outcome];
}
