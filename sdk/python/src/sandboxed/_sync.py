"""The blocking interface. _async.py has the same for asyncio."""

from __future__ import annotations

import builtins
import io
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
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

if TYPE_CHECKING:
    from typing_extensions import Unpack

Listener = Callable[[str], object]


class Sandbox:
    """A live sandbox. Leaving a `with` block destroys it. Threads may share one.

    Where `client` is not given, one that the whole process shares is used.
    """

    def __init__(self, client: Client, info: SandboxInfo) -> None:
        self._client = client
        self.id = info.id
        self.info = info
        """As it was when last fetched."""

    def __repr__(self) -> str:
        return f"<Sandbox {self.id}>"

    @classmethod
    def create(
        cls, language: str, *, client: Client | None = None, **options: Unpack[CreateOptions]
    ) -> Sandbox:
        client = or_default(client)
        return cls(client, routes.info_of(client._call(routes.create(language, options))))

    @classmethod
    def attach(cls, id: str, *, client: Client | None = None) -> Sandbox:
        """Finds a sandbox by its id, or by its name if only one has it."""
        client = or_default(client)
        return cls(client, routes.info_of(client._call(Request("GET", route(id)))))

    @classmethod
    def list(
        cls,
        *,
        namespace: str | None = None,
        labels: Mapping[str, str] | None = None,
        client: Client | None = None,
    ) -> builtins.list[Sandbox]:
        """The sandboxes that have all of `labels`."""
        client = or_default(client)
        found: builtins.list[Sandbox] = []
        cursor = None
        while True:
            infos, cursor = routes.page_of(client._call(routes.page(namespace, labels, cursor)))
            found += (cls(client, info) for info in infos)
            if not cursor:
                return found

    def set_lifetime(
        self, *, ttl_seconds: int | None = None, idle_timeout_seconds: int | None = None
    ) -> None:
        """Sets the time left, from now, and how long the sandbox may go unused."""
        request = routes.set_lifetime(self.id, ttl_seconds, idle_timeout_seconds)
        self.info = routes.info_of(self._client._call(request))

    def destroy(self, *, force: bool = False) -> None:
        """Running code gets SIGTERM and up to two seconds, or with `force` none."""
        self._client._call(routes.destroy(self.id, force))

    def __enter__(self) -> Sandbox:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.destroy()
        except SandboxedError as error:
            if error.code != "sandbox_not_found":
                raise

    def run(
        self,
        command: str | Sequence[str],
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Runs a shell line, or a list of arguments with no shell.

        With either listener, output is streamed as it is written, however long it is. An exception
        in a listener, or Ctrl-C, kills all that the call started.
        """
        return self._execute({**options, **routes.program(command)}, on_stdout, on_stderr)

    def exec(
        self,
        code: str,
        *,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
        **options: Unpack[RunOptions],
    ) -> Result:
        """Runs source code, and is otherwise like `run`."""
        return self._execute({**options, "code": code}, on_stdout, on_stderr)

    def _execute(
        self, fields: routes.Fields, on_stdout: Listener | None, on_stderr: Listener | None
    ) -> Result:
        if not on_stdout and not on_stderr:
            return routes.result_of(self._client._call(routes.execute(self.id, fields, False)))

        listeners = {"stdout": on_stdout, "stderr": on_stderr}
        stream = routes.OutputStream()
        with closing(self._client._stream(routes.execute(self.id, fields, True))) as pieces:
            for piece in pieces:
                for chunk in stream.feed(piece):
                    if listener := listeners.get(chunk.stream):
                        listener(chunk.text)
        return stream.finish()

    def end_session(self, session: str) -> None:
        self._client._call(Request("DELETE", route(self.id, "sessions", session)))

    def start(self, command: str | Sequence[str], **options: Unpack[ProcessOptions]) -> Process:
        """Starts a command in the background."""
        fields = {**options, **routes.program(command)}
        request = routes.with_json("POST", route(self.id, "processes"), fields)
        return Process(self, routes.pid_of(self._client._call(request)))

    def list_processes(self) -> builtins.list[ProcessInfo]:
        return routes.processes_of(self._client._call(Request("GET", route(self.id, "processes"))))

    def write_file(
        self, path: str, data: str | bytes | IO[bytes], *, mode: int | None = None
    ) -> None:
        """Makes the parent directories. A relative path starts at the home, here as everywhere."""
        self._client._call(routes.upload(self.id, "files", path, data, mode))

    def read_file(self, path: str) -> bytes:
        contents = io.BytesIO()
        self.download(path, contents)
        return contents.getvalue()

    def download(self, path: str, into: IO[bytes]) -> None:
        """Streams a file of any size."""
        self._download("files", path, into)

    def remove(self, path: str) -> None:
        """Removes a file, or a directory with all that it holds."""
        self._client._call(Request("DELETE", route(self.id, "files", path=path)))

    def list_files(self, path: str = ".", *, depth: int = 1) -> builtins.list[Entry]:
        request = Request("GET", route(self.id, "entries", path=path, depth=depth))
        return routes.entries_of(self._client._call(request))

    def upload_archive(self, path: str, archive: bytes | IO[bytes]) -> None:
        """Unpacks a tar, tar.gz or zip into a directory."""
        self._client._call(routes.upload(self.id, "archive", path, archive, None))

    def download_archive(self, path: str, into: IO[bytes]) -> None:
        """Packs a directory as a tar. The sandbox writes it, so extract it with filter="data"."""
        self._download("archive", path, into)

    def _download(self, kind: str, path: str, into: IO[bytes]) -> None:
        request = Request("GET", route(self.id, kind, path=path))
        with closing(self._client._stream(request)) as pieces:
            for piece in pieces:
                into.write(piece)


class Process:
    """A background process: from Sandbox.start, or made from a sandbox and a pid."""

    def __init__(self, sandbox: Sandbox, pid: int) -> None:
        self._client = sandbox._client
        self._id = sandbox.id
        self.pid = pid

    def __repr__(self) -> str:
        return f"<Process {self.pid} in {self._id}>"

    def write(self, data: str | bytes, *, close: bool = False) -> None:
        """Writes to its standard input, and with `close` then ends that."""
        self._client._call(routes.process_input(self._id, self.pid, data, close))

    def signal(self, name: str = "SIGTERM") -> None:
        path = route(self._id, "processes", self.pid, "signal")
        self._client._call(routes.with_json("POST", path, {"signal": name}))

    def wait(self, timeout_seconds: float | None = None) -> Result:
        """Raises TimeoutError, and leaves the process running, if it has not ended in time."""
        for request in routes.process_waits(self._id, self.pid, timeout_seconds):
            reply = self._client._call(request)
            if "outcome" in reply:
                return routes.result_of(reply)
        raise TimeoutError(f"process {self.pid} is still running")

    def output(self, offset: int = 0) -> Generator[Chunk, None, None]:
        """Follows its output until it ends. To resume, pass the last chunk's offset."""
        request = Request("GET", route(self._id, "processes", self.pid, "output", offset=offset))
        stream = routes.OutputStream()
        with closing(self._client._stream(request)) as pieces:
            for piece in pieces:
                yield from stream.feed(piece)
        stream.finish()
