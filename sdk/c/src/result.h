#pragma once

#include "failure.h"

/* `binary` says that the reply's output is in base64. */
sandboxed_result *sdk_result_new(json_t *reply, bool binary, sandboxed_error *error);
