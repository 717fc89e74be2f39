"""HTTP/1.1 and server-sent events with no I/O, for the blocking client and asyncio's to share."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import IO, Any

from ._models import SandboxedError

BLOCK_SIZE = 256 * 1024
MAX_LINE_SIZE = 64 * 1024

Parsing = Generator[bytes, None, None]


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: bytes | IO[bytes] | None = None
    content_type: str = "application/json"

    def encode(self, prefix: str, headers: str) -> Iterator[bytes]:
        head = f"{self.method} {prefix}{self.path} HTTP/1.1\r\n{headers}Connection: close\r\n"
        if self.body is None:
            yield f"{head}\r\n".encode()
            return

        head += f"Content-Type: {self.content_type}\r\n"
        if isinstance(self.body, bytes):
            yield (
                f"{head}Content-Length: {len(self.body)}\r\n\r\n".encode() + self.body[:BLOCK_SIZE]
            )
            for start in range(BLOCK_SIZE, len(self.body), BLOCK_SIZE):
                yield self.body[start : start + BLOCK_SIZE]
        else:
            yield f"{head}Transfer-Encoding: chunked\r\n\r\n".encode()
            while block := self.body.read(BLOCK_SIZE):
                yield b"%x\r\n%b\r\n" % (len(block), block)
            yield b"0\r\n\r\n"


def malformed(what: str) -> SandboxedError:
    return SandboxedError("invalid_response", f"the answer is not from a sandboxed server: {what}")


def refusal(body: bytes, status: int) -> SandboxedError:
    try:
        reply = json.loads(body)
        return SandboxedError(str(reply["code"]), str(reply["error"]), status)
    except (ValueError, LookupError, TypeError):
        message = f"the answer, with HTTP status {status}, is not from a sandboxed server"
        return SandboxedError("invalid_response", message, status)


class Response:
    """Turns what is received into the body of a successful reply, or else raises."""

    def __init__(self) -> None:
        self.done = False
        self._status = 0
        self._unread = bytearray()
        self._ended = False
        self._refusal = b""
        self._parser = self._parse()

    def feed(self, received: bytes) -> bytes:
        """Takes b"" at the end of the connection."""
        self._unread += received
        self._ended = not received
        pieces = []
        try:
            while piece := next(self._parser):
                pieces.append(piece)
        except StopIteration:
            self.done = True
        except (ValueError, IndexError) as fault:
            raise malformed("it is not HTTP") from fault

        if self._status >= 300:
            self._refusal += b"".join(pieces)
            if self.done or self._ended or len(self._refusal) > MAX_LINE_SIZE:
                raise refusal(self._refusal, self._status)
            return b""
        if self._ended and not self.done:
            raise SandboxedError(
                "connection_failed", "the connection closed before the answer ended"
            )
        return b"".join(pieces)

    # These generators yield the body's bytes, or b"" to ask for more input.

    def _parse(self) -> Parsing:
        headers = {}
        while self._status < 200:
            self._status = int((yield from self._line()).split()[1])
            while line := (yield from self._line()):
                name, _, value = line.lower().partition(b":")
                headers[name] = value.strip()

        if headers.get(b"transfer-encoding") == b"chunked":
            while size := int((yield from self._line()).partition(b";")[0], 16):
                yield from self._bytes(size)
                yield from self._line()
        elif b"content-length" in headers:
            yield from self._bytes(int(headers[b"content-length"]))
        else:
            while not self._ended:
                yield self._take(len(self._unread))

    def _line(self) -> Generator[bytes, None, bytes]:
        while (end := self._unread.find(b"\n")) < 0:
            if len(self._unread) > MAX_LINE_SIZE:
                raise ValueError
            yield b""
        return self._take(end + 1).rstrip()

    def _bytes(self, size: int) -> Parsing:
        while size > 0:
            piece = self._take(size)
            size -= len(piece)
            yield piece

    def _take(self, size: int) -> bytes:
        piece = bytes(self._unread[:size])
        del self._unread[:size]
        return piece


class Events:
    """Turns a body into events. An `error` event raises."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._name = ""
        self._data: list[bytes] = []

    def feed(self, piece: bytes) -> Iterator[tuple[str, Any]]:
        *endings, rest = piece.split(b"\n")
        for ending in endings:
            line = bytes(self._partial + ending).rstrip(b"\r")
            self._partial.clear()
            field, _, value = line.partition(b":")
            if field == b"event":
                self._name = value.strip().decode(errors="replace")
            elif field == b"data":
                self._data.append(value)
            elif not line and self._data:
                name, data = self._name, b"\n".join(self._data)
                self._name, self._data = "", []
                if name == "error":
                    raise refusal(data, 0)
                yield name, parse_object(data)
        self._partial += rest


def parse_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError as fault:
        raise malformed("it is not JSON") from fault
    if not isinstance(value, dict):
        raise malformed("it is not a JSON object")
    return value
