/* Prometheus metrics. A module defines its own as static objects, which appear once first used.
 * Any thread may update them. A metric keeps at most 512 series, and counts the rest as "other".
 *
 *     static struct metric outcomes = { METRIC_COUNTER, "sandboxed_outcomes_total",
 *                                       "Calls, by how they ended.", { "language", "outcome" } };
 *     metric_add(&outcomes, 1, LABELS("python", "timeout")); */
#pragma once

#include "base/buffer.h"

#define METRIC_MAX_LABELS 3
#define LABELS(...) ((const char *const[METRIC_MAX_LABELS]){ __VA_ARGS__ })
#define NO_LABELS LABELS(NULL)

enum metric_kind { METRIC_COUNTER, METRIC_GAUGE, METRIC_HISTOGRAM };

struct metric {
    enum metric_kind kind;
    const char *name;
    const char *help;
    const char *label_names[METRIC_MAX_LABELS];

    struct series *series;
    struct metric *next;
};

void metric_add(struct metric *metric, double amount, const char *const *labels);
void metric_set(struct metric *gauge, double value, const char *const *labels);
void metric_observe(struct metric *histogram, double seconds, const char *const *labels);

/* Appends the text exposition format. */
int metrics_write(struct buffer *out);
