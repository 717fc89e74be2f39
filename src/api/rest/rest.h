/* The REST front, which openapi.yaml describes. */
#pragma once

#include "api/front.h"

/* What rest_front is given as its settings. */
struct rest_settings {
    /* Fails, with what to install, for a language that sandboxes cannot have here. */
    int (*check_runtime)(void *context, const char *language, struct error *err);
    void *context;
};

extern const struct front rest_front;
