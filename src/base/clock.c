#include "base/clock.h"

#include "base/scope.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static int64_t read_clock_us(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t clock_monotonic_us(void)
{
    return read_clock_us(CLOCK_MONOTONIC);
}

int64_t clock_wall_ms(void)
{
    return read_clock_us(CLOCK_REALTIME) / 1000;
}

char *timestamp_format(int64_t wall_ms, char out[TIMESTAMP_SIZE])
{
    /* A sandbox can give its files any time, but the format has four digits for the year. */
    const int64_t end_of_year_9999 = 253402300799999;
    wall_ms = MIN(MAX(wall_ms, 0), end_of_year_9999);

    time_t seconds = wall_ms / 1000;
    struct tm utc;
    size_t used = strftime(out, TIMESTAMP_SIZE, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &utc));
    snprintf(out + used, TIMESTAMP_SIZE - used, ".%03dZ", (int)(wall_ms % 1000));
    return out;
}

static const char *parse_fraction(const char *text, int *ms)
{
    *ms = 0;
    if (*text != '.')
        return text;
    text++;
    for (int scale = 100; isdigit((unsigned char)*text); text++, scale /= 10)
        *ms += (*text - '0') * scale;
    return text;
}

static int parse_offset(const char *text, int *seconds)
{
    *seconds = 0;
    if (strcmp(text, "Z") == 0 || strcmp(text, "z") == 0)
        return 0;

    struct tm offset = { 0 };
    const char *end = *text == '+' || *text == '-' ? strptime(text + 1, "%H:%M", &offset) : NULL;
    if (!end || *end)
        return -EINVAL;
    *seconds = (*text == '-' ? -60 : 60) * (offset.tm_hour * 60 + offset.tm_min);
    return 0;
}

int timestamp_parse(const char *text, int64_t *wall_ms)
{
    struct tm fields = { 0 };
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &fields) : NULL;
    int ms, offset;
    if (!rest || parse_offset(parse_fraction(rest, &ms), &offset) < 0)
        return -EINVAL;
    *wall_ms = ((int64_t)timegm(&fields) - offset) * 1000 + ms;
    return 0;
}

struct deadline deadline_in_ms(int64_t ms)
{
    if (ms > INT64_MAX / 2000)
        return DEADLINE_NEVER;
    return (struct deadline){ clock_monotonic_us() + MAX(ms, 0) * 1000 };
}

struct deadline deadline_earlier(struct deadline a, struct deadline b)
{
    return a.monotonic_us < b.monotonic_us ? a : b;
}

bool deadline_passed(struct deadline until)
{
    return clock_monotonic_us() >= until.monotonic_us;
}

int deadline_remaining_ms(struct deadline until)
{
    if (until.monotonic_us == INT64_MAX)
        return -1;
    int64_t ms = (until.monotonic_us - clock_monotonic_us() + 999) / 1000;
    return (int)MIN(MAX(ms, 0), INT_MAX);
}
