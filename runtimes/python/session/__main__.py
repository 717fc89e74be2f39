"""The session driver for Python 3.8 and later; src/wire/driver.h has the contract.

It behaves as a notebook does, and needs nothing but the standard library. It goes to the guest with
every cell, so the build packs this directory into one file, session.pyz.
"""

from __future__ import annotations

import builtins
import contextlib
import os
import signal
import site
import sys

from _driver.adapters import AdaptingFinder
from _driver.cells import Session, report
from _driver.channel import channel, flush, interrupts, split_pair
from _driver.displays import display
from _driver.edits import OwnModules
from _driver.escapes import run_cell_magic, run_escape
from _driver.imports import SecondChanceFinder, notice_new_packages


def set_input(path: str) -> None:
    with open(path, "rb") as file:
        if file.fileno() != 0:
            os.dup2(file.fileno(), 0)
    sys.stdin = open(0, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115


def set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def visit(directory: str, undo: contextlib.ExitStack) -> None:
    """Goes back afterwards, unless the cell itself has gone somewhere else."""

    def come_back(origin: str, visited: str) -> None:
        with contextlib.suppress(OSError):
            if os.getcwd() == visited:
                os.chdir(origin)

    origin = os.path.expanduser("~")
    with contextlib.suppress(OSError):
        origin = os.getcwd()
    os.chdir(directory)
    undo.callback(come_back, origin, os.getcwd())


def serve(session: Session, request: list[tuple[str, str]]) -> int:
    fields = dict(request)
    with contextlib.ExitStack() as undo:
        try:
            for name, value in (split_pair(text) for key, text in request if key == "env"):
                undo.callback(set_variable, name, os.environ.get(name))
                set_variable(name, value)
            if "cwd" in fields:
                visit(fields["cwd"], undo)
            if "stdin" in fields:
                set_input(fields["stdin"])
                undo.callback(set_input, os.devnull)
            with open(fields["file"], encoding="utf-8", errors="replace") as file:
                source = file.read()
        except OSError as error:
            return report(error)
        if site.getusersitepackages() not in sys.path and os.path.isdir(site.getusersitepackages()):
            notice_new_packages()
        return session.run(source, f"<cell {fields['count']}>")


def leave(code: object = None) -> None:
    """As exit(), which would also close standard input."""
    raise SystemExit(code)


def main() -> None:
    session = Session()
    sys.modules["__driver__"] = sys.modules["__main__"]
    sys.modules["__main__"] = session.main
    sys.argv, sys.path[0] = [""], ""
    sys.meta_path[:] = [AdaptingFinder(), *sys.meta_path, SecondChanceFinder()]
    vars(builtins).update(
        display=display,
        exit=leave,
        quit=leave,
        __escape__=run_escape,
        __cell_magic__=run_cell_magic,
    )

    own_modules = OwnModules()
    signal.signal(signal.SIGINT, interrupts.handle)
    channel.send("ready")
    while True:
        request = channel.receive()
        own_modules.forget_if_edited()
        status = serve(session, request)
        own_modules.note_new()
        flush()
        if os.getpid() != channel.owner:
            os._exit(status)
        signal.signal(signal.SIGINT, interrupts.handle)
        channel.send(f"done {status}")


main()
