"""HTTP by hand, for requests that a client library would not send."""

import http.client
import socket
import struct

from harness import PATIENCE, Reply


def dial(api):
    if api.address.scheme == "unix":
        link = api.connect()
        link.connect()
        return link.sock
    return socket.create_connection((api.address.hostname, api.address.port), timeout=PATIENCE)


def head(api, method, route, headers=()):
    fields = {"Host": "localhost"} | api.headers | dict(headers)
    lines = [f"{method} {route} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def read_reply(link, method="GET"):
    with http.client.HTTPResponse(link, method=method) as response:
        response.begin()
        return Reply(response.status, response.headers, response.read())


def exchange(api, request):
    with dial(api) as link:
        link.sendall(request)
        return read_reply(link)


def read_to_end(link):
    """Returns what came before the server closed or cut the connection."""
    received = b""
    try:
        while piece := link.recv(65536):
            received += piece
    except ConnectionResetError:
        pass
    return received


def metric(api, series):
    """The value of a series, given with its labels; 0 if it is not there yet."""
    lines = api.get("/metrics").expect(200).decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(series + " "))


class WebSocket:
    MORE, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10

    def __init__(self, api, route):
        self.link = dial(api)
        self.reader = self.link.makefile("rb")
        handshake = {
            "Upgrade": "websocket",
            "Connection": "Upgrade",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
        }
        self.link.sendall(head(api, "GET", route, handshake))
        assert self.reader.readline().split()[1] == b"101"
        self.headers = http.client.parse_headers(self.reader)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()
        self.link.close()

    def send(self, opcode, payload, masked=True, last=True):
        size, mask = len(payload), 0x80 if masked else 0
        if size < 126:
            length = bytes([mask | size])
        elif size < 65536:
            length = struct.pack("!BH", mask | 126, size)
        else:
            length = struct.pack("!BQ", mask | 127, size)
        first = opcode | (0x80 if last else 0)
        self.link.sendall(bytes([first]) + length + (bytes(4) if masked else b"") + payload)

    def receive(self):
        """Returns the next frame that is no ping."""
        first, size = self.reader.read(2)
        if size >= 126:
            size = int.from_bytes(self.reader.read(2 if size == 126 else 8), "big")
        frame = first & 0x0F, self.reader.read(size)
        return self.receive() if frame[0] == self.PING else frame

    def closing(self):
        """Skips to the close frame, and returns its code and reason."""
        while (frame := self.receive())[0] != self.CLOSE:
            pass
        return int.from_bytes(frame[1][:2], "big"), frame[1][2:].decode()
