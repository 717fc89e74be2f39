/* A flow's last stage: bytes between the program and the host, or our own answer. */
#pragma once

#include "egress/flow.h"

/* Once the host, or the company's proxy, is connected. */
void relay_begin(struct flow *flow);

/* Answers the program in the host's place. The text is in the status line too, which is all that
 * most programs show of a CONNECT that failed. */
void relay_refuse(struct flow *flow, int status, const char *format, ...) PRINTF_LIKE(3, 4);

void relay_advance(struct flow *flow);
