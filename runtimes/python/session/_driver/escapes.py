"""A notebook's !command and %magic."""

from __future__ import annotations

import ast
import importlib
import os
import re
import sys

from .channel import flush, split_pair
from .imports import notice_new_packages

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


ESCAPE = re.compile(r"(\s*)(?:([\w.]+)\s*=\s*)?([!%].*)", re.DOTALL)


def interpolate(command: str, scope: dict[str, Any]) -> str:
    """Fills in {expression} and $name where Python knows them, and leaves the rest to the shell."""

    def value(found: re.Match[str]) -> str:
        try:
            return str(eval(found[1], scope) if found[1] else scope[found[2]])
        except Exception:
            return found[0]

    return re.sub(r"(?<!\$)\{([A-Za-z_][^{}]*)\}|\$([A-Za-z]\w*)", value, command)


def shell(command: str, capture: bool = False, check: bool = False) -> list[str] | None:
    import shutil
    import subprocess

    flush()
    output = subprocess.PIPE if capture else None
    ended = subprocess.run([shutil.which("bash") or "sh", "-c", command], stdout=output)
    importlib.invalidate_caches()
    notice_new_packages()
    if check and ended.returncode:
        raise SystemExit(ended.returncode if ended.returncode > 0 else 128 - ended.returncode)
    return ended.stdout.decode(errors="replace").splitlines() if capture else None


def run_cell_magic(line: str, body: str) -> None:
    name, _, rest = line.strip().partition(" ")
    if name in ("%%bash", "%%sh"):
        shell(body, check=True)
    elif name == "%%writefile":
        import shlex

        *options, path = shlex.split(rest) or [""]
        mode = "a" if {"-a", "--append"} & set(options) else "w"
        with open(os.path.expanduser(path), mode, encoding="utf-8") as file:
            file.write(body if body.endswith("\n") else body + "\n")
    else:
        raise NotImplementedError(f"{name} is not supported; %%bash and %%writefile are")


def run_escape(line: str, capture: bool) -> object:
    import shlex

    caller = sys._getframe(1)
    line = interpolate(line, {**caller.f_globals, **caller.f_locals})
    name, _, rest = line.strip().partition(" ")
    if name.startswith("!"):
        return shell(line[1:], capture)
    if name == "%pip":
        return shell(f"{shlex.quote(sys.executable)} -m pip {rest}", capture)
    if name == "%pwd":
        return os.getcwd()
    if name == "%env" and "=" not in rest:
        return os.environ[rest.strip()] if rest else dict(os.environ)
    if name == "%cd":
        os.chdir(os.path.expanduser(rest.strip() or "~"))
    elif name == "%env":
        os.environ.update([split_pair(rest.strip())])
    elif name not in ("%matplotlib", "%config", "%load_ext", "%autoreload"):
        raise NotImplementedError(f"{name} is not supported; !command, %pip, %cd and %env are")
    return None


def rewrite_escape(lines: list[str], index: int) -> bool:
    found = ESCAPE.fullmatch(lines[index]) if 0 <= index < len(lines) else None
    if not found:
        return False
    indent, target, escape = found.groups()
    for later in range(index + 1, len(lines)):
        if not escape.endswith("\\"):
            break
        escape, lines[later] = escape[:-1] + lines[later], ""
    call = f"__escape__({escape!r}, {bool(target)})"
    lines[index] = f"{indent}{target} = {call}" if target else indent + call
    return True


def parse(source: str, name: str) -> ast.Module:
    """An escape is a line that Python refuses, so none is ever found inside a string."""
    lines = source.split("\n")
    if source.lstrip().startswith("%%"):
        magic, _, body = source.lstrip().partition("\n")
        lines = [f"__cell_magic__({magic!r}, {body!r})"]
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            if not rewrite_escape(lines, (error.lineno or 0) - 1):
                raise
