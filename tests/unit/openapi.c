/* Holds the route table against openapi.yaml. */
#include "unit/unit.h"

#include "api/rest/rest.h"
#include "support/document.h"
#include "support/embedded.h"

#include <strings.h>

static const struct node *find_operation(const struct node *paths, const struct route *route)
{
    const struct node *path = node_get(paths, route->pattern);

    for (size_t i = 0; path && i < path->count; i++)
        if (strcasecmp(path->items[i].key, route->method) == 0)
            return &path->items[i];
    return NULL;
}

static void check_operation(const struct node *operation, const struct route *route)
{
    const struct node *content = node_get(node_get(operation, "requestBody"), "content");
    enum route_body body = node_get(content, "application/json") ? BODY_JSON : BODY_STREAM;

    if (!operation)
        fail_msg("%s %s is not described", route->method, route->pattern);
    if ((route->auth == AUTH_NONE) != (node_get(operation, "security") != NULL))
        fail_msg("%s %s: the two disagree on the key", route->method, route->pattern);
    if (route->body != (content ? body : BODY_NONE))
        fail_msg("%s %s: the two disagree on the body", route->method, route->pattern);
}

TEST(the_routes_and_the_operations_are_the_same)
{
    scoped(document_free) struct node *document = NULL;
    size_t routes = 0, operations = 0;

    assert_int_equal(document_parse(embedded_find("openapi.yaml"), &document, NULL), 0);
    const struct node *paths = node_get(document, "paths");

    for (const struct route *route = rest_front.routes; route->method; route++, routes++)
        check_operation(find_operation(paths, route), route);
    for (size_t i = 0; i < paths->count; i++)
        operations += paths->items[i].count - (node_get(&paths->items[i], "parameters") != NULL);
    assert_int_equal(routes, operations);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_routes_and_the_operations_are_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
