"""The session driver for Python 3.8 and later; src/wire/driver.h has the contract.

It behaves as a notebook does, and needs nothing but the standard library.
"""

from __future__ import annotations
import __future__

import ast
import builtins
import contextlib
import importlib.machinery
import io
import json
import linecache
import os
import re
import signal
import site
import sys
import traceback
import types
from binascii import b2a_base64
from collections.abc import Callable, Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

REQUEST_FD, REPLY_FD = 3, 4
DRIVER_FILE = __file__
TOP_LEVEL_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)  # 3.7 does without.
IS_COROUTINE = 0x80
FORMATS = {
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_svg_": "image/svg+xml",
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_pdf_": "application/pdf",
    "_repr_latex_": "text/latex",
    "_repr_json_": "application/json",
    "_repr_javascript_": "application/javascript",
}


class Channel:
    """The pipes to the guest, moved to where neither a cell nor its children will meet them."""

    def __init__(self) -> None:
        import fcntl
        import threading

        self.requests = fcntl.fcntl(REQUEST_FD, fcntl.F_DUPFD_CLOEXEC, 200)
        self.replies = fcntl.fcntl(REPLY_FD, fcntl.F_DUPFD_CLOEXEC, 200)
        os.close(REQUEST_FD)
        os.close(REPLY_FD)
        self.lock = threading.Lock()
        self.owner = os.getpid()

    def receive(self) -> list[tuple[str, str]]:
        data = b""
        while not data.endswith(b"\0\0"):
            more = os.read(self.requests, 1 << 16)
            if not more:
                sys.exit(0)
            data += more
        return [split_pair(os.fsdecode(field)) for field in data[:-2].split(b"\0")]

    def send(self, line: str) -> None:
        if os.getpid() != self.owner:
            return
        data = memoryview(line.encode() + b"\n")
        with interrupts.held(), self.lock:
            while data:
                data = data[os.write(self.replies, data) :]


class Interrupts:
    """SIGINT stops a cell, but never the driver's own work or half a reply."""

    def __init__(self) -> None:
        self.are_wanted = False
        self.holds: list[None] = []

    def handle(self, number: int, frame: object) -> None:
        if self.are_wanted and not self.holds:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self.holds.append(None)
        try:
            yield
        finally:
            self.holds.pop()


def split_pair(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    return key, value


# ---- Rich output ----


def is_figure(value: object) -> bool:
    module = sys.modules.get("matplotlib.figure")
    return module is not None and isinstance(value, module.Figure)


def render_figure(figure: Any) -> bytes:
    image = io.BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    finally:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
    return image.getvalue()


def ask(value: object, method: str, **options: object) -> Any:
    """What a _repr_*_ method gives, without its metadata; None if it has nothing to give."""
    try:
        if callable(getattr(type(value), method, None)):
            shown = getattr(value, method)(**options)
            return shown[0] if isinstance(shown, tuple) else shown
    except Exception:
        pass
    return None


def bundle_of(value: object) -> dict[str, object]:
    bundle: dict[str, object] = {"text/plain": repr(value)}
    if is_figure(value):
        return {**bundle, "image/png": render_figure(value)}
    for method, kind in FORMATS.items():
        if kind != "image/jpeg" or not bundle.get("image/png"):
            bundle[kind] = ask(value, method)
    whole = ask(value, "_repr_mimebundle_", include=None, exclude=None)
    return {**bundle, **whole} if isinstance(whole, dict) else bundle


def send_bundle(verb: str, bundle: dict[str, object]) -> None:
    parts = []
    for kind, data in bundle.items():
        if isinstance(data, bytes):
            data = b2a_base64(data, newline=False).decode()
        # A form that JSON cannot carry costs only itself.
        with contextlib.suppress(TypeError, ValueError):
            if data is not None:
                parts.append(to_json({kind: data})[1:-1])
    flush()
    channel.send(verb + " {" + ",".join(parts) + "}")


def to_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    return text.encode(errors="replace").decode()


def display(*values: Any, raw: bool = False, display_id: object = None, **ignored: object) -> Any:
    """Shows each value in its richest forms. With raw=True each is a MIME bundle already."""
    for value in values:
        send_bundle("display", value if raw else bundle_of(value))
    # What has been sent cannot be changed, so an update is one more display.
    return types.SimpleNamespace(display=display, update=display) if display_id else None


def show_figures(*arguments: object, **options: object) -> None:
    """Shows the open figures, and closes them."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    figures = [m.canvas.figure for m in helpers.Gcf.get_all_fig_managers()] if helpers else []
    try:
        for figure in sorted(figures, key=lambda figure: figure.number):
            if figure.axes or figure.artists or figure.images or figure.lines or figure.texts:
                display(figure)
    finally:
        if helpers and figures:
            helpers.Gcf.destroy_all()


def show_first(fig: object, *arguments: object, **options: object) -> None:
    display(fig)


def prefer_fork(context: Any) -> None:
    """Workers that start afresh, as from 3.14 on, cannot import what cells have defined.

    set_start_method would do, but for making a cell's own call of it an error.
    """
    context._default_context._default_context = context._concrete_contexts["fork"]


# What would open a window, or needs IPython's kernel, becomes a display.
ADAPTERS: dict[str, Callable[[Any], None]] = {
    "matplotlib.pyplot": lambda module: setattr(module, "show", show_figures),
    "matplotlib.figure": lambda module: setattr(module.Figure, "show", show_first),
    "PIL.Image": lambda module: setattr(module.Image, "show", show_first),
    "IPython.display": lambda module: setattr(module, "display", display),
    "plotly.basedatatypes": lambda module: setattr(module.BaseFigure, "show", show_first),
    "plotly.io._renderers": lambda module: setattr(module, "show", show_first),
    "multiprocessing.context": prefer_fork,
}


class AdaptingFinder:
    """First on sys.meta_path: has the modules above adapted as soon as they have loaded."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        spec: Any = name in ADAPTERS and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: types.ModuleType) -> None:
            execute(module)
            with contextlib.suppress(AttributeError, KeyError):  # Some version may differ.
                ADAPTERS[name](module)

        spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


# ---- Packages that are installed while the session runs ----


def notice_new_packages() -> None:
    """Python looks for the user's site directory only when it starts, and remembers listings.

    This runs inside imports, so it must make none, as importlib.invalidate_caches does.
    """
    sys.path_importer_cache.clear()
    own = site.getusersitepackages()
    if not site.ENABLE_USER_SITE or not os.path.isdir(own):
        return
    if own not in sys.path:
        others = [i for i, entry in enumerate(sys.path) if entry.endswith("-packages")]
        sys.path.insert(min(others, default=len(sys.path)), own)
        site.addsitedir(own)


class SecondChanceFinder:
    """Last on sys.meta_path: looks again before an import fails."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        if path is not None:
            return None
        notice_new_packages()
        return importlib.machinery.PathFinder.find_spec(name)


# ---- !command and %magic ----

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


def dedent(source: str) -> str:
    """Code that was cut from a function, or written in an indented string, starts with a margin."""
    found = re.match(r"(?:[ \t]*(?:#.*)?\n)*([ \t]+)[^\s#]", source)
    return re.sub(f"(?m)^{found[1]}", "", source) if found else source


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


# ---- Cells ----


class Session:
    def __init__(self) -> None:
        self.main = types.ModuleType("__main__")
        self.scope = vars(self.main)
        self.flags = TOP_LEVEL_AWAIT
        self.loop: Any = None

    def compile(self, source: str, name: str) -> list[types.CodeType]:
        """Gives the statements, and then the expression to show if the cell ends with one."""
        linecache.cache[name] = (len(source), None, [s + "\n" for s in source.split("\n")], name)
        tree = parse(source, name)
        last = tree.body[-1] if tree.body and not source.rstrip().endswith(";") else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        parts = [compile(tree, name, "exec", self.flags, dont_inherit=True)]
        self.flags |= parts[0].co_flags & __future__.annotations.compiler_flag
        if isinstance(last, ast.Expr):
            shown = ast.Expression(last.value)
            parts.append(compile(shown, name, "eval", self.flags, dont_inherit=True))
        return parts

    async def evaluate_in_loop(self, parts: list[types.CodeType]) -> object:
        for part in parts:
            value = eval(part, self.scope)
            if part.co_flags & IS_COROUTINE:
                value = await value
        return value

    def wait_for(self, coroutine: Any) -> object:
        """One loop serves every cell, and runs only while one awaits, so asyncio.run works too."""
        import asyncio

        if not self.loop or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))
            if not task.cancelled():
                task.exception()

    def execute(self, source: str, name: str) -> None:
        parts = self.compile(dedent(source), name)
        if any(part.co_flags & IS_COROUTINE for part in parts):
            value = self.wait_for(self.evaluate_in_loop(parts))
        else:
            value = [eval(part, self.scope) for part in parts][-1]
        if value is not None:
            self.scope["_"] = value
            send_bundle("result", bundle_of(value))

    def run(self, source: str, name: str) -> int:
        try:
            interrupts.are_wanted = True
            try:
                self.execute(source, name)
            finally:
                show_figures()
        except BaseException as error:
            interrupts.are_wanted = False
            return report(error)
        interrupts.are_wanted = False
        return 0


def describe(error: BaseException) -> str:
    """A traceback with only the lines of cells and of the user's own files."""
    summary = traceback.TracebackException.from_exception(error)
    libraries = (DRIVER_FILE, os.path.dirname(os.__file__) + os.sep, "<frozen ")
    pending = [summary]
    while pending:
        part = pending.pop()
        part.stack[:] = [
            frame
            for frame in part.stack
            if not frame.filename.startswith(libraries) and "-packages/" not in frame.filename
        ]
        related = [part.__cause__, part.__context__, *(getattr(part, "exceptions", None) or ())]
        pending += filter(None, related)
    return "".join(summary.format())


def report(error: BaseException) -> int:
    status = 130 if isinstance(error, KeyboardInterrupt) else 1
    if isinstance(error, SystemExit):
        if not error.code:
            return 0
        status = error.code & 0xFF if isinstance(error.code, int) else 1
    try:
        message = str(error)
    except Exception:
        message = "<exception str() failed>"
    fields = {"name": type(error).__name__, "message": message, "traceback": describe(error)}
    flush()
    channel.send("exception " + to_json(fields))
    return status


def flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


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

    signal.signal(signal.SIGINT, interrupts.handle)
    channel.send("ready")
    while True:
        status = serve(session, channel.receive())
        flush()
        if os.getpid() != channel.owner:
            os._exit(status)
        signal.signal(signal.SIGINT, interrupts.handle)
        channel.send(f"done {status}")


interrupts = Interrupts()
channel = Channel()
main()
