"""Runs a cell, and reports its value or its exception."""

from __future__ import annotations
import __future__

import ast
import linecache
import re
import traceback
import types

from .channel import channel, flush, interrupts, to_json
from .displays import bundle_of, send_bundle, show_figures
from .escapes import parse
from .imports import is_the_users

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TOP_LEVEL_AWAIT = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)  # 3.7 does without.
IS_COROUTINE = 0x80


def dedent(source: str) -> str:
    """Code that was cut from a function, or written in an indented string, starts with a margin."""
    found = re.match(r"(?:[ \t]*(?:#.*)?\n)*([ \t]+)[^\s#]", source)
    return re.sub(f"(?m)^{found[1]}", "", source) if found else source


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
    pending = [summary]
    while pending:
        part = pending.pop()
        part.stack[:] = [frame for frame in part.stack if is_the_users(frame.filename)]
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
