/* cc hello.c $(pkg-config --cflags --libs sandboxed) -o hello && ./hello */
#include <sandboxed.h>
#include <stdio.h>

int main(void)
{
    sandboxed_error error;
    sandboxed_sandbox *sandbox = NULL;
    sandboxed_result *result = NULL;

    sandboxed_client *client = sandboxed_open(NULL, NULL, &error);
    if (client)
        sandbox = sandboxed_create(
            client, "python", SANDBOXED_CREATE_OPTIONS(.name = "debug-generated-code"), &error);
    if (sandbox)
        result = sandboxed_run(sandbox, "python -c 'print(\"Hello, World!\")'", NULL, &error);

    int status = result ? result->exit_code : 1;
    if (result)
        printf("%sexit code: %d\n", result->output.data, result->exit_code);
    else
        fprintf(stderr, "%s: %s\n", error.code, error.message);
    fflush(stdout);

    sandboxed_result_free(result);
    sandboxed_destroy(sandbox, NULL);
    sandboxed_close(client);
    return status;
}
