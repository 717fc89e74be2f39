"""Tunnels to a port inside."""

import hashlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import InvalidStatus

from harness import PATIENCE, wait_until

SERVERS = """
import hashlib, socket, threading

def echo(peer):
    while data := peer.recv(65536):
        peer.sendall(data)

def digest(peer):
    peer.sendall(hashlib.sha256(peer.makefile("rb").read()).digest())

def speak_first(peer):
    peer.sendall(b"hello")
    peer.shutdown(socket.SHUT_WR)
    heard = peer.makefile("rb").read()
    open("heard", "wb").write(heard)

def flood(peer):
    try:
        while True:
            peer.sendall(bytes(65536))
    except OSError:
        open("cut", "w").close()

def serve(listener, handle):
    def attend(peer):
        with peer:
            handle(peer)
    while True:
        threading.Thread(target=attend, args=[listener.accept()[0]]).start()

for port, handle in enumerate([echo, digest, speak_first, flood], 5000):
    threading.Thread(target=serve, args=[socket.create_server(("127.0.0.1", port)), handle]).start()
print("up")
threading.Event().wait()  # Some versions start no thread once the main one has ended.
"""
ECHO, DIGEST, SPEAK_FIRST, FLOOD, CLOSED = range(5000, 5005)


@pytest.fixture(scope="module")
def box(module_api):
    box = module_api.create("python")
    pid = module_api.post(f"{box.route}/processes", {"code": SERVERS}).expect(201)["pid"]
    with module_api.events("GET", f"{box.route}/processes/{pid}/output") as events:
        assert next(events).data["text"].startswith("up")
    return box


def tunnel(box, port):
    return box.api.websocket(f"{box.route}/ports/{port}")


def send_all(socket, data):
    for at in range(0, len(data), 50000):
        socket.send(data[at : at + 50000])
    socket.send(b"")


def receive_all(socket):
    return b"".join(iter(lambda: socket.recv(PATIENCE), b""))


@pytest.mark.race
def test_several_carry_bytes_both_ways_at_once(box):
    def echoes(_):
        data = os.urandom(1_500_000)
        with tunnel(box, ECHO) as socket:
            sender = threading.Thread(target=send_all, args=(socket, data))
            sender.start()
            received = receive_all(socket)
            sender.join()
        return received == data

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(echoes, range(3)))


def test_either_side_may_finish_first(box):
    data = os.urandom(300_000)
    with tunnel(box, DIGEST) as socket:
        send_all(socket, data)
        assert receive_all(socket) == hashlib.sha256(data).digest()

    with tunnel(box, SPEAK_FIRST) as socket:
        assert receive_all(socket) == b"hello"
        send_all(socket, data)
        wait_until(lambda: box.api.get(f"{box.route}/files", path="heard").body == data)


def test_a_client_that_leaves_cuts_the_connection(box):
    with tunnel(box, FLOOD) as socket:
        assert socket.recv(PATIENCE)
        socket.close_timeout = 0
    wait_until(lambda: box.api.get(f"{box.route}/files", path="cut").status == 200)


def test_a_port_without_a_listener(box):
    for port, status in [(CLOSED, 404), (65535, 404), (65536, 400), (0, 400)]:
        with pytest.raises(InvalidStatus) as refusal:
            tunnel(box, port)
        assert refusal.value.response.status_code == status, port
