#include "egress/hosts.h"

#include "base/text.h"
#include "egress/addresses.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define MAX_LABEL_SIZE 63

/* With `has_wildcard`, the host is the domain that names must be below, or empty for any host. */
struct pattern {
    struct endpoint endpoint;
    bool has_wildcard;
};

static bool parse_port(struct slice text, int *out)
{
    *out = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (!isdigit((unsigned char)text.data[i]) || *out > UINT16_MAX)
            return false;
        *out = *out * 10 + (text.data[i] - '0');
    }
    return *out >= 1 && *out <= UINT16_MAX;
}

/* Resolvers read "2130706433" and "0x7f.1" as addresses, so a name must not end with a number. */
static bool is_name(const char *host)
{
    struct slice label = { 0 };
    for (struct slice rest = slice_of(host); rest.size > 0;) {
        label = slice_cut(&rest, '.');
        if (label.size == 0 || label.size > MAX_LABEL_SIZE)
            return false;
    }
    return label.size > 0 &&
           strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == strlen(host) &&
           !text_ends_with(host, ".") && strspn(label.data, "0123456789") < label.size &&
           !slice_starts_with(label, "0x");
}

static bool parse_host(struct slice text, bool must_be_v6, char out[HOST_SIZE])
{
    if (text.size > 1 && text.data[text.size - 1] == '.')
        text.size--;
    if (text.size == 0 || text.size >= HOST_SIZE || memchr(text.data, '\0', text.size))
        return false;
    for (size_t i = 0; i < text.size; i++)
        out[i] = (char)tolower((unsigned char)text.data[i]);
    out[text.size] = '\0';

    struct address address;
    if (must_be_v6 != (strchr(out, ':') != NULL))
        return false;
    if (!address_parse(out, &address))
        return is_name(out);
    address_format(address, out);
    return true;
}

bool endpoint_parse(struct slice text, struct endpoint *out)
{
    *out = (struct endpoint){ 0 };
    bool is_bracketed = slice_starts_with(text, "[");
    struct slice rest = slice_after(text, is_bracketed);
    struct slice host = slice_cut(&rest, is_bracketed ? ']' : ':');
    size_t host_size = host.size + (is_bracketed ? 2 : 0);
    if (host_size > text.size || !parse_host(host, is_bracketed, out->host))
        return false;

    rest = slice_after(text, host_size);
    return rest.size == 0 || (rest.data[0] == ':' && parse_port(slice_after(rest, 1), &out->port));
}

char *endpoint_format(const struct endpoint *endpoint, int implied_port, char out[AUTHORITY_SIZE])
{
    bool is_v6 = strchr(endpoint->host, ':');
    int size =
        snprintf(out, AUTHORITY_SIZE, "%s%s%s", is_v6 ? "[" : "", endpoint->host, is_v6 ? "]" : "");
    if (endpoint->port != implied_port)
        snprintf(out + size, AUTHORITY_SIZE - (size_t)size, ":%d", endpoint->port);
    return out;
}

static bool pattern_parse(const char *typed, struct pattern *out)
{
    struct slice text = slice_of(typed);
    *out = (struct pattern){ .has_wildcard = typed[0] == '*' };
    if (slice_is(text, "*"))
        return true;
    if (slice_starts_with(text, "*:"))
        return parse_port(slice_after(text, 2), &out->endpoint.port);
    if (slice_starts_with(text, "*."))
        return endpoint_parse(slice_after(text, 2), &out->endpoint) && is_name(out->endpoint.host);
    return endpoint_parse(text, &out->endpoint) || parse_host(text, true, out->endpoint.host);
}

static bool is_below(const char *host, const char *domain)
{
    size_t size = strlen(host), domain_size = strlen(domain);
    return size > domain_size && host[size - domain_size - 1] == '.' &&
           text_ends_with(host, domain);
}

static bool covers(const struct pattern *wide, const struct pattern *narrow)
{
    const char *domain = wide->endpoint.host, *host = narrow->endpoint.host;
    if (wide->endpoint.port != 0 && wide->endpoint.port != narrow->endpoint.port)
        return false;
    if (text_equal(domain, host))
        return wide->has_wildcard == narrow->has_wildcard;
    return wide->has_wildcard && (!*domain || is_below(host, domain));
}

static bool any_covers(const struct strings *patterns, const struct pattern *narrow)
{
    for (size_t i = 0; i < patterns->count; i++) {
        struct pattern wide;
        if (pattern_parse(patterns->items[i], &wide) && covers(&wide, narrow))
            return true;
    }
    return false;
}

int hosts_check(const struct strings *patterns, struct error *err)
{
    if (patterns->count > HOSTS_MAX_PATTERNS)
        return error_fail(err, ERROR_INVALID_REQUEST,
                          "an allow-list can have %d hosts: use wildcards, as in *.example.com",
                          HOSTS_MAX_PATTERNS);
    for (size_t i = 0; i < patterns->count; i++) {
        struct pattern pattern;
        if (!pattern_parse(patterns->items[i], &pattern))
            return error_fail(err, ERROR_INVALID_REQUEST,
                              "\"%.300s\" is no host: write example.com, example.com:443, "
                              "*.example.com or *, in ASCII and with no scheme or path",
                              patterns->items[i]);
    }
    return 0;
}

const char *hosts_first_beyond(const struct strings *patterns, const struct strings *ceiling)
{
    for (size_t i = 0; i < patterns->count; i++) {
        struct pattern pattern;
        if (!pattern_parse(patterns->items[i], &pattern) || !any_covers(ceiling, &pattern))
            return patterns->items[i];
    }
    return NULL;
}

bool hosts_allow(const struct strings *patterns, const struct endpoint *endpoint)
{
    return any_covers(patterns, &(struct pattern){ .endpoint = *endpoint });
}
