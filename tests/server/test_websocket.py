"""Framing, limits and closing, on the terminal and port routes."""

import json

import pytest

from harness import Api, wait_until
from server.raw import WebSocket

MIB = 1 << 20
COUNTER = """
import socket
with socket.create_server(("127.0.0.1", 7000)) as listener:
    open("listening", "w").close()
    while True:
        link, _ = listener.accept()
        with link:
            try:
                link.sendall(b"%d" % sum(map(len, iter(lambda: link.recv(65536), b""))))
            except OSError:
                pass
"""


@pytest.fixture(scope="module")
def box(server):
    made = Api(server.url).create("python")
    made.api.post(f"{made.route}/processes", {"code": COUNTER}).expect(201)
    wait_until(lambda: made.execute(command="test -e listening")["success"])
    yield made
    made.destroy()


def terminal(box, command):
    started = box.api.post(f"{box.route}/processes", {"command": command, "terminal": {}})
    return WebSocket(box.api, f"{box.route}/processes/{started.expect(201)['pid']}/terminal")


def test_the_handshake_and_pings(box):
    with terminal(box, "cat") as socket:
        assert socket.headers["Sec-WebSocket-Accept"] == "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
        socket.send(socket.PING, b"hello")
        assert socket.receive() == (socket.PONG, b"hello")
        socket.send(socket.CLOSE, (1000).to_bytes(2, "big"))
        assert socket.closing()[0] == 1000


def test_a_plain_request_is_told_to_use_a_websocket(box):
    assert "WebSocket" in box.api.get(f"{box.route}/ports/7000").expect(400)["error"]
    for port in ["0", "65536", "http"]:
        assert "65535" in box.api.get(f"{box.route}/ports/{port}").expect(400)["error"]


def test_a_message_may_hold_1_mib_and_an_empty_one_ends_the_input(box):
    with WebSocket(box.api, f"{box.route}/ports/7000") as socket:
        socket.send(socket.BINARY, bytes(MIB))
        socket.send(socket.BINARY, b"")
        assert socket.receive() == (socket.BINARY, b"%d" % MIB)
        assert socket.receive() == (socket.BINARY, b"")
        assert socket.closing()[0] == 1000


@pytest.mark.parametrize("size", [MIB + 1, 24 * MIB])
def test_the_close_frame_survives_a_message_that_is_too_large(box, size):
    with WebSocket(box.api, f"{box.route}/ports/7000") as socket:
        socket.send(socket.BINARY, bytes(size))
        assert socket.closing()[0] == 1009


def test_a_message_may_have_4096_fragments(box):
    def send_in_fragments(socket, count):
        for number in range(count):
            socket.send(socket.MORE if number else socket.BINARY, b"x", last=number == count - 1)

    with WebSocket(box.api, f"{box.route}/ports/7000") as socket:
        send_in_fragments(socket, 4096)
        send_in_fragments(socket, 4096)
        socket.send(socket.BINARY, b"")
        assert socket.receive() == (socket.BINARY, b"8192")
    with WebSocket(box.api, f"{box.route}/ports/7000") as socket:
        send_in_fragments(socket, 4097)
        assert socket.closing()[0] == 1009


def test_breaches_of_the_protocol_get_their_codes(box):
    for opcode, payload, masked, code in [
        (WebSocket.BINARY, b"unmasked", False, 1002),
        (3, b"no such opcode", True, 1002),
        (WebSocket.TEXT, b"\xff", True, 1007),
        (WebSocket.TEXT, b"ls\n", True, 1008),
        (WebSocket.TEXT, b'{"cols": 80}', True, 1008),
    ]:
        with terminal(box, "cat") as socket:
            socket.send(opcode, payload, masked)
            assert socket.closing()[0] == code, payload


def test_a_long_paste_that_is_echoed_does_not_deadlock(box):
    size = 200_000
    with terminal(box, f"stty raw -echo; printf '>'; head -c {size}") as socket:
        assert socket.receive() == (socket.BINARY, b">")
        socket.send(socket.BINARY, b"x" * size)
        echoed = b""
        while (frame := socket.receive())[0] == socket.BINARY:
            echoed += frame[1]
        assert echoed == b"x" * size
        assert json.loads(frame[1])["success"]
        assert socket.closing()[0] == 1000
