"""Has `import` see what was installed while the session ran."""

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
        others = [i for i, entry in enumerate(sys.path) if str(entry).endswith("-packages")]
        sys.path.insert(min(others, default=len(sys.path)), own)
        site.addsitedir(own)


class SecondChanceFinder:
    """Last on sys.meta_path: looks again before an import fails."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        if path is not None:
            return None
        notice_new_packages()
        return importlib.machinery.PathFinder.find_spec(name)
