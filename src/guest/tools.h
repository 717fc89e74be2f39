/* What the guest does besides being PID 1 (see wire/startup.h). Each gives an exit code. */
#pragma once

#include <stdint.h>

int tool_bridge(int port);
int tool_probe(const char *address, int port, int64_t timeout_ms);
