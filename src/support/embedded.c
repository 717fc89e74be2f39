#include "support/embedded.h"

#include <string.h>

struct slice embedded_bytes(const struct embedded_file *file)
{
    return (struct slice){ file->start, (size_t)(file->end - file->start) };
}

struct slice embedded_find(const char *name)
{
    for (const struct embedded_file *file = embedded_files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return embedded_bytes(file);
    return (struct slice){ 0 };
}
