"""Waits in a warm sandbox with slow modules imported, to stand in for one `python3 FILE`.

src/wire/driver.h has the contract. Whatever could tell this process from a fresh one is a reason to
decline, which costs the call only its head start.
"""

from __future__ import annotations

import builtins
import gc
import importlib.machinery
import os
import re
import site
import sys
import types
import warnings

REQUEST_FD, REPLY_FD = 3, 4

# What the interpreter or a C library reads as it loads. What Python code reads is recorded.
EARLY_VARIABLES = r"(?:PYTHON|LD_|LC_|OMP_|GOTO|OPENBLAS|MKL_|BLIS_|NPY_|ARROW_|MALLOC_|GLIBC_)\w*"
OTHER_EARLY_VARIABLES = {"LANG", "LANGUAGE", "TZ", "HOME", "PATH", "OPENSSL_CONF"}

# Code that looks at how it was started, or changes what an import would find.
PRYING = re.compile(
    rf"{EARLY_VARIABLES}|/proc/|psutil|_getframe|currentframe|inspect\.stack|_stack\b|stack_info"
    r"|stacklevel|RecursionError|faulthandler|tracemalloc|gc\.|sys\.path\.|sys\.meta_path|\bpip\b"
    r"|matplotlibrc".encode()
)


class Preloader:
    """Imports the modules, and notes each name and variable that they asked for on the way."""

    def __init__(self, wanted: list[str]) -> None:
        self.names: set[str] = set()
        self.variables = set(OTHER_EARLY_VARIABLES)
        self.environment = dict(os.environ)
        self.home = os.getcwd()

        environ = type(os.environ)
        lookup = environ.__getitem__

        def recording_lookup(mapping: os._Environ[str], name: str) -> str:
            self.variables.add(os.fsdecode(name))
            return lookup(mapping, name)

        environ.__getitem__ = recording_lookup  # type: ignore[method-assign]
        sys.meta_path.insert(0, self)
        self.loaded = [name for name in wanted if self.load(name)]
        sys.meta_path.remove(self)
        environ.__getitem__ = lookup  # type: ignore[method-assign]

        self.names.update(sys.modules)
        self.additions = dict(os.environ.items() - self.environment.items())
        self.home_entries = set(os.listdir())

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        self.names.add(name)

    @staticmethod
    def load(name: str) -> bool:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError:
            return False
        return True

    def is_wanted_by(self, source: bytes) -> bool:
        """Unloading them takes longer than a fresh start, so only their users gain."""
        return not self.loaded or any(n.split(".")[0].encode() in source for n in self.loaded)

    def depends_on_environment(self, environment: dict[str, str], source: bytes) -> bool:
        changed = {name for name, _ in environment.items() ^ self.environment.items()}
        if any(name in self.variables or re.fullmatch(EARLY_VARIABLES, name) for name in changed):
            return True
        quoted = re.findall(rb"""["']([A-Z]\w*)["']""", source) if b"environ" in source else ()
        return any(name.decode() in self.variables for name in quoted)

    def depends_on_files(self, directory: str, written: list[str]) -> bool:
        searched = [sys.prefix, *(entry for entry in sys.path[1:] if entry != self.home)]
        if any(path.startswith(os.path.join(entry, "")) for path in written for entry in searched):
            return True
        if os.path.isdir(site.getusersitepackages()):
            return True
        if {".config", ".matplotlib"} & (set(os.listdir(self.home)) - self.home_entries):
            return True
        return any(self.shadows(os.path.join(directory, name)) for name in os.listdir(directory))

    def shadows(self, path: str) -> bool:
        name, _, extension = os.path.basename(path).partition(".")
        is_module = extension.endswith(("py", "pyc", "so")) or not extension
        return (is_module and name in self.names) or name == "matplotlibrc"


def receive() -> dict[str, list[str]]:
    data = b""
    while not data.endswith(b"\0\0"):
        more = os.read(REQUEST_FD, 1 << 16)
        if not more:
            os._exit(0)
        data += more
    request: dict[str, list[str]] = {"arg": [], "cwd": [], "env": [], "written": []}
    for field in data[:-2].split(b"\0"):
        key, _, value = os.fsdecode(field).partition("=")
        request.setdefault(key, []).append(value)
    return request


def take_over(preloader: Preloader, request: dict[str, list[str]]) -> types.CodeType | None:
    """Becomes the process that the call would have started, or gives None."""
    _, file = request["arg"]
    os.chdir(request["cwd"][0])
    environment = dict(variable.split("=", 1) for variable in request["env"])
    with open(file, "rb") as opened:
        source = opened.read()
    if (
        not preloader.is_wanted_by(source)
        or PRYING.search(source)
        or preloader.depends_on_environment(environment, source)
        or preloader.depends_on_files(os.getcwd(), request["written"])
    ):
        return None

    # A plain process words its syntax errors and warnings best.
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        code = compile(source, file, "exec", dont_inherit=True)

    os.environ.clear()
    os.environ.update({**preloader.additions, **environment})
    sys.argv[:] = [file]
    getattr(sys, "orig_argv", [])[:] = request["arg"]
    sys.path[:] = [os.getcwd() if entry == preloader.home else entry for entry in sys.path]
    sys.path[0] = os.path.dirname(file)
    sys.path_importer_cache.pop(preloader.home, None)
    sys.modules["__main__"] = fresh_main(file)
    return code


def fresh_main(file: str) -> types.ModuleType:
    module = types.ModuleType("__main__")
    vars(module).update({"__annotations__": {}} if sys.version_info < (3, 14) else {})
    vars(module).update(
        __loader__=importlib.machinery.SourceFileLoader("__main__", file),
        __builtins__=builtins,
        __file__=file,
        __cached__=None,
    )
    return module


def wait_for_call() -> types.CodeType:
    for fd in (REQUEST_FD, REPLY_FD):
        os.set_inheritable(fd, False)
    preloader = Preloader(sys.argv[1:])

    # The collector then passes over all that was imported, in the call and at its exit.
    gc.collect()
    gc.freeze()

    os.write(REPLY_FD, b"ready\n")
    request = receive()
    try:
        code = take_over(preloader, request)
    except Exception:
        code = None
    os.write(REPLY_FD, b"accept\n" if code else b"decline\n")
    if not code:
        os._exit(0)
    os.close(REQUEST_FD)
    os.close(REPLY_FD)
    return code


def hide_from_traceback() -> None:
    """The interpreter itself reports an uncaught exception, and only this file's line must go."""
    hook = sys.excepthook

    def report(
        kind: type[BaseException], error: BaseException, trace: types.TracebackType | None
    ) -> None:
        sys.excepthook = hook
        sys.last_traceback = trace = trace and trace.tb_next
        hook(kind, error.with_traceback(trace), trace)

    sys.excepthook = report


try:
    exec(wait_for_call(), vars(sys.modules["__main__"]))
except BaseException:
    hide_from_traceback()
    raise
