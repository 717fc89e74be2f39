/* The REST front, which openapi.yaml describes. */
#pragma once

#include "api/front.h"

extern const struct front rest_front;
