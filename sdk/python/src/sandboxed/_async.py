"""The interface of _sync.py, for asyncio."""

from __future__ import annotations

import builtins
import inspect
import io
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import IO, TYPE_CHECKING

from . import _routes as routes
from ._client import Client, or_default
from ._http import Request
from ._models import (
    Chunk,
    CreateOptions,
    Entry,
    ProcessInfo,
    ProcessOptions,
    Result,
    RunOptions,
    SandboxedError,
    SandboxInfo,
)
from ._routes import route
from ._sync import Listener

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncSandbox:
    """As Sandbox, with `async with`. Cancelling a task kills the code that its call runs.

    Listeners may be coroutine functions.
    """

    def __init__(self, client: Client, info: SandboxInfo) -> None:
        self._client = client
        self.id = info.id
        self.info = info

    def __repr__(self) -> str:
        return f"<AsyncSandbox {self.id}>"

    @classmethod
    async def create(
        cls, language: str, *, client: Client | None = None, **options: Unpack[CreateOptions]
    ) -> AsyncSandbox:
        client = or_default(client)
        return cls(
            client, routes.info_of(await client._call_async(routes.create(language, options)))
        )

    @classmethod
    async def attach(cls, id: str, *, client: Client | None = None) -> AsyncSandbox:
        client = or_default(client)
        return cls(client, routes.info_of(await client._call_async(Request("GET", route(id)))))

    @classmethod
    async def list(
        cls,
        *,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        client: Client | None = None,
    ) -> builtins.list[AsyncSandbox]:
        client = or_default(client)
        found: builtins.list[AsyncSandbox] = []
        cursor = None
        while True:
            infos, cursor = routes.page_of(
                await client._call_async(routes.page(namespace, labels, cursor))
            )
            found += (cls(client, info) for info in infos)
            if not cursor:
                return found

    async def set_lifetime(
        self, *, ttl_seconds: int | None = None, idle_timeout_seconds: int | None = None
    ) -> None:
        request = routes.set_lifetime(self.id, ttl_seconds, idle_timeout_seconds)
        self.info = routes.info_of(await self._client._call_async(request))

    async def destroy(self, *, force: bool = False) -> None:
        await self._client._call_async(routes.destroy(self.id, force))

    async def __aenter__(self) -> AsyncSandbox:
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.destroy()
        except SandboxedError as error:
            if error.code != "sandbox_not_found":
                raise

    async def run(
        self,
        command: str | Sequence[str],
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        return await self._execute({**options, **routes.program(command)}, on_stdout, on_stderr)

    async def exec(
        self,
        code: str,
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        return await self._execute({**options, "code": code}, on_stdout, on_stderr)

    async def _execute(
        self, fields: routes.Fields, on_stdout: Listener | None, on_stderr: Listener | None
    ) -> Result:
        if not on_stdout and not on_stderr:
            return routes.result_of(
                await self._client._call_async(routes.execute(self.id, fields, False))
            )

        listeners = {"stdout": on_stdout, "stderr": on_stderr}
        stream = routes.OutputStream()
        async with aclosing(
            self._client._stream_async(routes.execute(self.id, fields, True))
        ) as pieces:
            async for piece in pieces:
                for chunk in stream.feed(piece):
                    listener = listeners.get(chunk.stream)
                    if listener and inspect.isawaitable(work := listener(chunk.text)):
                        await work
        return stream.finish()

    async def end_session(self, session: str) -> None:
        await self._client._call_async(Request("DELETE", route(self.id, "sessions", session)))

    async def start(
        self, command: str | Sequence[str], **options: Unpack[ProcessOptions]
    ) -> AsyncProcess:
        fields = {**options, **routes.program(command)}
        request = routes.with_json("POST", route(self.id, "processes"), fields)
        return AsyncProcess(self, routes.pid_of(await self._client._call_async(request)))

    async def list_processes(self) -> builtins.list[ProcessInfo]:
        return routes.processes_of(
            await self._client._call_async(Request("GET", route(self.id, "processes")))
        )

    async def write_file(
        self, path: str, data: str | bytes | IO[bytes], *, mode: int | None = None
    ) -> None:
        await self._client._call_async(routes.upload(self.id, "files", path, data, mode))

    async def read_file(self, path: str) -> bytes:
        contents = io.BytesIO()
        await self.download(path, contents)
        return contents.getvalue()

    async def download(self, path: str, into: IO[bytes]) -> None:
        await self._download("files", path, into)

    async def remove(self, path: str) -> None:
        await self._client._call_async(Request("DELETE", route(self.id, "files", path=path)))

    async def list_files(self, path: str = ".", *, depth: int = 1) -> builtins.list[Entry]:
        request = Request("GET", route(self.id, "entries", path=path, depth=depth))
        return routes.entries_of(await self._client._call_async(request))

    async def upload_archive(self, path: str, archive: bytes | IO[bytes]) -> None:
        await self._client._call_async(routes.upload(self.id, "archive", path, archive, None))

    async def download_archive(self, path: str, into: IO[bytes]) -> None:
        await self._download("archive", path, into)

    async def _download(self, kind: str, path: str, into: IO[bytes]) -> None:
        request = Request("GET", route(self.id, kind, path=path))
        async with aclosing(self._client._stream_async(request)) as pieces:
            async for piece in pieces:
                into.write(piece)


class AsyncProcess:
    """As Process."""

    def __init__(self, sandbox: AsyncSandbox, pid: int) -> None:
        self._client = sandbox._client
        self._id = sandbox.id
        self.pid = pid

    def __repr__(self) -> str:
        return f"<AsyncProcess {self.pid} in {self._id}>"

    async def write(self, data: str | bytes, *, close: bool = False) -> None:
        await self._client._call_async(routes.process_input(self._id, self.pid, data, close))

    async def signal(self, name: str = "SIGTERM") -> None:
        path = route(self._id, "processes", self.pid, "signal")
        await self._client._call_async(routes.with_json("POST", path, {"signal": name}))

    async def wait(self, timeout_seconds: float | None = None) -> Result:
        for request in routes.process_waits(self._id, self.pid, timeout_seconds):
            reply = await self._client._call_async(request)
            if "outcome" in reply:
                return routes.result_of(reply)
        raise TimeoutError(f"process {self.pid} is still running")

    async def output(self, offset: int = 0) -> AsyncGenerator[Chunk, None]:
        request = Request("GET", route(self._id, "processes", self.pid, "output", offset=offset))
        stream = routes.OutputStream()
        async with aclosing(self._client._stream_async(request)) as pieces:
            async for piece in pieces:
                for chunk in stream.feed(piece):
                    yield chunk
        stream.finish()
