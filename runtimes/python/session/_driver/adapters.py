"""Changes to libraries that would not work in a session as they are."""

from __future__ import annotations

import contextlib
import importlib.machinery
import types
from collections.abc import Callable

from .displays import display, show_figures

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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
