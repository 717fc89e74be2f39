aliases: [gcc]
extensions: [c]
image: gcc:15-bookworm

file: main.c
probe: int puts(const char *); int main(void) { puts("ok"); }
compile: gcc -O2 -pipe -pthread -iquote . -o {directory}/main {file} -lm
helpers: ["*.h", "*.c"]
run: ["{directory}/main"]

programs: [gcc]
install: apt install gcc libc6-dev
