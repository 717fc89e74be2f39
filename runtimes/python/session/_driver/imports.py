"""Has `import` see what was installed or edited while the session ran."""

from __future__ import annotations

import importlib.machinery
import os
import site
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LIBRARIES = (os.path.dirname(__file__), os.path.dirname(os.__file__) + os.sep, "<frozen ")


def is_the_users(path: str) -> bool:
    """Cython's sources have relative paths, which do not say whose they are."""
    return not (
        path.startswith(LIBRARIES) or "-packages/" in path or path.endswith((".pyx", ".pxi"))
    )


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


def stamp_of(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class OwnModules:
    """An agent edits a module and imports it again, and would otherwise get the old one."""

    def __init__(self) -> None:
        self.seen = set(sys.modules)
        self.files: dict[str, tuple[str, object]] = {}

    def note_new(self) -> None:
        if len(sys.modules) == len(self.seen):
            return
        loaded = sys.modules.copy()
        for name in loaded.keys() - self.seen:
            path = source_of(loaded[name])
            if path and is_the_users(path):
                self.files[name] = path, stamp_of(path)
        self.seen = set(loaded)

    def forget_if_edited(self) -> None:
        """All of them, since one may hold what it took from another."""
        if all(stamp_of(path) == stamp for path, stamp in self.files.values()):
            return
        for name in self.files:
            sys.modules.pop(name, None)
        self.seen -= self.files.keys()
        self.files.clear()


def source_of(module: object) -> str | None:
    """Asks in a way that does not make a lazy module load."""
    try:
        path = object.__getattribute__(module, "__file__")
    except AttributeError:
        return None
    return path if isinstance(path, str) and path.endswith(".py") else None
