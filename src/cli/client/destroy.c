#include "cli/client/commands.h"
#include "cli/client/remote.h"

#include <stdio.h>

static const struct command_option options[] = {
    { "label", 0, "KEY=VALUE", "destroy all that have this label; may be repeated" },
    { "namespace", 'n', "NAMESPACE", "look for names and labels only in this namespace" },
    { "force", 'f', NULL, "give running code no time to stop" },
    { "json", 0, NULL, "print what became of each, as a JSON array" },
    { 0 },
};

static int find_labelled(struct remote *remote, const struct arguments *arguments,
                         struct strings *ids, struct error *err)
{
    scoped_strings struct strings labels = { 0 };
    argument_list(arguments, "label", &labels);
    sandboxed_info **found = sandboxed_list(remote->client, argument_text(arguments, "namespace"),
                                            list_of(&labels), &remote->failure);
    if (!found)
        return remote_failed(remote, err);
    for (size_t i = 0; found[i]; i++)
        strings_add(ids, found[i]->id);
    sandboxed_list_free(found);
    return 0;
}

/* Adds its outcome to `report`, where there is one. */
static bool destroy_one(struct remote *remote, const struct arguments *arguments, const char *id,
                        json_t *report)
{
    scoped_json json_t *request = json_pack("{s:s, s:s*, s:b}", "sandbox_id", id, "namespace",
                                            argument_text(arguments, "namespace"), "force",
                                            argument_given(arguments, "force"));
    struct error err = { 0 };
    bool destroyed = remote_post(remote, "/api/v1/sandbox/destroy", request, NULL, &err) == 0;

    if (!destroyed)
        fprintf(stderr, "sandboxed: %s\n", err.message);
    if (report)
        json_array_append_new(report, json_pack("{s:o, s:b, s:s*, s:s*}", "sandbox",
                                                json_from_text(id), "success", destroyed, "code",
                                                destroyed ? NULL : remote->failure.code, "error",
                                                destroyed ? NULL : err.message));
    else if (destroyed)
        puts(id);
    return destroyed;
}

static int destroy(const struct arguments *arguments, struct error *err)
{
    bool by_label = argument_given(arguments, "label");
    if (by_label == (arguments->operands.count > 0))
        return error_fail(err, ERROR_INVALID_REQUEST, "give either sandboxes or --label");

    scoped_remote struct remote remote = { 0 };
    TRY(remote_open(&remote, arguments, err));
    scoped_strings struct strings ids = strings_copy(&arguments->operands);
    if (by_label)
        TRY(find_labelled(&remote, arguments, &ids, err));

    scoped_json json_t *report = argument_given(arguments, "json") ? json_array() : NULL;
    bool all_destroyed = true;
    for (size_t i = 0; i < ids.count; i++)
        all_destroyed &= destroy_one(&remote, arguments, ids.items[i], report);
    if (report)
        print_json_line(report);
    return all_destroyed ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command destroy_command = {
    .name = "destroy",
    .operands = "[SANDBOX...]",
    .summary = "end sandboxes, with their processes and files",
    .options = { options, remote_options },
    .max_operands = SIZE_MAX,
    .run = destroy,
};
