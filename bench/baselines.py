"""What people use in sandboxed's place."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator, Sequence

SYSTEM_PATH = "/usr/bin:/bin"

# All namespaces and the same system files, but no seccomp filter, no cgroup and no limits.
BUBBLEWRAP = """
    /usr/bin/bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr
    --symlink usr/bin /bin --symlink usr/lib /lib --symlink usr/lib64 /lib64
    --ro-bind /etc /etc --proc /proc --dev /dev --tmpfs /tmp --chdir /tmp
""".split()  # noqa: SIM905


def spawn(argv: Sequence[str], stdin: str = "", **variables: str) -> str:
    """Gives the output of a program that must succeed, at less cost than subprocess would."""
    environment = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", **variables}
    output, output_end = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, output_end, 1)]
    if stdin:
        source = os.memfd_create("stdin")
        os.pwrite(source, stdin.encode(), 0)
        actions.append((os.POSIX_SPAWN_DUP2, source, 0))

    pid = os.posix_spawn(argv[0], list(argv), environment, file_actions=actions)
    for _, fd, _ in actions:
        os.close(fd)
    printed = b""
    while chunk := os.read(output, 65536):
        printed += chunk
    os.close(output)
    if os.waitpid(pid, 0)[1] != 0:
        raise RuntimeError(f"{argv} failed")
    return printed.decode()


def bubblewrap_true() -> str:
    return spawn([*BUBBLEWRAP, "true"])


def bubblewrap_python(code: str) -> str:
    return spawn([*BUBBLEWRAP, "--file", "0", "/tmp/main.py", "python3", "main.py"], code)


@contextlib.contextmanager
def jupyter_kernel() -> Iterator[Callable[[str], str]]:
    """Gives a function that runs a cell and returns what it printed."""
    manager, client = importlib.import_module("jupyter_client.manager").start_new_kernel()

    def run_cell(code: str) -> str:
        printed: list[str] = []
        client.execute_interactive(
            code, output_hook=lambda message: printed.append(message["content"].get("text", ""))
        )
        return "".join(printed)

    try:
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
