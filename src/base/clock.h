/* Time, and the moments at which waits give up. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

int64_t clock_monotonic_us(void);
int64_t clock_wall_ms(void); /* Since the Unix epoch. */

#define TIMESTAMP_SIZE 32

/* RFC 3339. Writes UTC with milliseconds; reads any offset, and returns 0 or -EINVAL. */
char *timestamp_format(int64_t wall_ms, char out[TIMESTAMP_SIZE]);
int timestamp_parse(const char *text, int64_t *wall_ms);

struct deadline {
    int64_t monotonic_us;
};

#define DEADLINE_NEVER ((struct deadline){ INT64_MAX })
#define DEADLINE_NOW ((struct deadline){ 0 })

struct deadline deadline_in_ms(int64_t ms);
struct deadline deadline_earlier(struct deadline a, struct deadline b);
bool deadline_passed(struct deadline until);

/* Rounded up, as poll takes it: -1 for never. */
int deadline_remaining_ms(struct deadline until);
