#include "support/metrics.h"

#include "base/alloc.h"
#include "base/text.h"
#include "support/thread.h"

#include <inttypes.h>
#include <string.h>
#include <uthash.h>

#define MAX_SERIES 512
#define MAX_LABEL_SIZE 128

static const double bucket_bounds[] = { 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25,
                                        0.5,   1,      2.5,   5,    10,    30,   60,  300 };

struct series {
    char *labels; /* As they are written between the braces. */
    double value; /* Of a histogram, the sum. */
    uint64_t count;
    uint64_t at_most[COUNT_OF(bucket_bounds)];
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct metric *used_metrics;

static void append_escaped(struct buffer *out, const char *text)
{
    char cut[MAX_LABEL_SIZE + 1];
    text_copy(cut, sizeof cut, text);
    for (const char *rest = cut;; rest++) {
        size_t plain = strcspn(rest, "\\\"\n");
        utf8_append_repaired(out, (struct slice){ rest, plain });
        rest += plain;
        if (!*rest)
            return;
        buffer_printf(out, "\\%c", *rest == '\n' ? 'n' : *rest);
    }
}

static char *format_labels(const struct metric *metric, const char *const *values)
{
    struct buffer text = BUFFER(4096);
    for (size_t i = 0; i < METRIC_MAX_LABELS && metric->label_names[i]; i++) {
        buffer_append_text(&text, i > 0 ? "," : "");
        buffer_append_text(&text, metric->label_names[i]);
        buffer_append_text(&text, "=\"");
        append_escaped(&text, values[i]);
        buffer_append_text(&text, "\"");
    }
    return buffer_take(&text);
}

static struct series *find_series(const struct metric *metric, const char *labels)
{
    struct series *series;
    HASH_FIND_STR(metric->series, labels, series);
    return series;
}

static struct series *series_for(struct metric *metric, const char *const *values)
{
    scoped_free char *labels = format_labels(metric, values);
    struct series *series = find_series(metric, labels);
    if (!series && HASH_COUNT(metric->series) >= MAX_SERIES) {
        free(EXCHANGE(labels, format_labels(metric, LABELS("other", "other", "other"))));
        series = find_series(metric, labels);
    }
    if (series)
        return series;

    if (!metric->series)
        metric->next = EXCHANGE(used_metrics, metric);
    series = NEW(struct series);
    series->labels = MOVE(labels);
    HASH_ADD_KEYPTR(hh, metric->series, series->labels, strlen(series->labels), series);
    return series;
}

void metric_add(struct metric *metric, double amount, const char *const *labels)
{
    LOCK_SCOPE(&lock);
    series_for(metric, labels)->value += amount;
}

void metric_set(struct metric *gauge, double value, const char *const *labels)
{
    LOCK_SCOPE(&lock);
    series_for(gauge, labels)->value = value;
}

void metric_observe(struct metric *histogram, double seconds, const char *const *labels)
{
    LOCK_SCOPE(&lock);
    struct series *series = series_for(histogram, labels);
    series->value += seconds;
    series->count++;
    for (size_t i = 0; i < COUNT_OF(bucket_bounds); i++)
        series->at_most[i] += seconds <= bucket_bounds[i];
}

static void write_sample(struct buffer *out, const char *name, const char *suffix,
                         const char *labels, double value)
{
    if (*labels)
        buffer_printf(out, "%s%s{%s} %.15g\n", name, suffix, labels, value);
    else
        buffer_printf(out, "%s%s %.15g\n", name, suffix, value);
}

static void write_histogram(struct buffer *out, const char *name, const struct series *series)
{
    const char *labels = series->labels, *comma = *labels ? "," : "";
    for (size_t i = 0; i < COUNT_OF(bucket_bounds); i++)
        buffer_printf(out, "%s_bucket{%s%sle=\"%g\"} %" PRIu64 "\n", name, labels, comma,
                      bucket_bounds[i], series->at_most[i]);
    buffer_printf(out, "%s_bucket{%s%sle=\"+Inf\"} %" PRIu64 "\n", name, labels, comma,
                  series->count);
    write_sample(out, name, "_sum", labels, series->value);
    write_sample(out, name, "_count", labels, (double)series->count);
}

int metrics_write(struct buffer *out)
{
    static const char *const kinds[] = { "counter", "gauge", "histogram" };

    LOCK_SCOPE(&lock);
    for (const struct metric *metric = used_metrics; metric; metric = metric->next) {
        buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", metric->name, metric->help, metric->name,
                      kinds[metric->kind]);
        for (const struct series *series = metric->series; series; series = series->hh.next) {
            if (metric->kind == METRIC_HISTOGRAM)
                write_histogram(out, metric->name, series);
            else
                write_sample(out, metric->name, "", series->labels, series->value);
        }
    }
    return out->failure;
}
