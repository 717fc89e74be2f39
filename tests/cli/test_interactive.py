"""shell and forward."""

import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, wait_until
from sdk.support import is_running, unique_sleep

FULL_SCREEN = """
import contextlib, curses

def main(screen):
    screen.timeout(100)  # curses misses a resize that comes just before a blocking read.
    key = ""
    while key != "q":
        rows, columns = screen.getmaxyx()
        screen.erase()
        screen.addstr(rows - 1, 40, f"{columns}x{rows} [{key}]")
        with contextlib.suppress(curses.error):
            key = screen.getkey()

curses.wrapper(main)
"""

ECHO = """
import socketserver

class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye")

socketserver.ThreadingTCPServer.request_queue_size = 64
with socketserver.ThreadingTCPServer(("127.0.0.1", 7000), Echo) as server:
    open("listening", "w")
    server.serve_forever()
"""


def test_shell_runs_a_full_screen_program(terminal, sandbox):
    sandbox.write("screen.py", FULL_SCREEN)
    sandbox.write(".bashrc", "PS1='inside> '")
    terminal.open("sh")
    terminal.type(f"a=$(stty -g); sandboxed shell {sandbox.id}; echo ended $?; [ $a = $(stty -g) ]")
    terminal.wait_for("inside>")
    terminal.type("python screen.py")
    terminal.wait_for("100x30 []")
    assert terminal.screen().splitlines()[29] == " " * 40 + "100x30 []"
    terminal.type("", "Up")
    terminal.wait_for("[KEY_UP]")
    terminal.tmux("resize-window", "-x", "120", "-y", "20")
    terminal.wait_for("120x20")
    terminal.type("", "q")
    terminal.wait_for("inside>")

    sleep = unique_sleep()
    terminal.type(sleep)
    wait_until(lambda: is_running(sleep))
    terminal.type("", "C-c")
    wait_until(lambda: not is_running(sleep))
    terminal.type("exit 7")
    terminal.wait_for("ended 7")
    terminal.type("echo restored $?")
    terminal.wait_for("restored 0")


def test_shell_without_a_terminal(cli, sandbox):
    assert "42" in cli.output("shell", sandbox.id, input=b"echo $((6 * 7)); exit 3\n", status=3)
    printed = cli.output(
        "shell", "-w/tmp", "-eX=1", sandbox.id, "sh", "-c", "cat; echo $PWD $X; tty"
    )
    assert "/tmp 1\r\n/dev/pts/" in printed


def test_a_program_that_ends_before_its_input_loses_nothing(cli, sandbox):
    for unread in [b"", b"\n" * 1_000_000] * 3:
        line = "printf finished; exit 3"
        assert "finished" in cli.output("shell", sandbox.id, line, input=unread, status=3)


def test_a_shell_and_its_client_end_together(cli, sandbox):
    sleep = unique_sleep()
    client = cli.start("shell", sandbox.id, f"echo ready; exec {sleep}")
    assert client.stdout.readline() == b"ready\r\n"
    wait_until(lambda: is_running(sleep))
    client.send_signal(signal.SIGTERM)
    assert client.wait(PATIENCE) == -signal.SIGTERM
    wait_until(lambda: not is_running(sleep))

    client = cli.start("shell", sandbox.id, f"echo ready; exec {sleep}")
    assert client.stdout.readline() == b"ready\r\n"
    sandbox.destroy()
    assert client.wait(PATIENCE) in (125, 137)


def serve(sandbox, **program):
    sandbox.api.post(f"{sandbox.route}/processes", program).expect(201)


def test_curl_reaches_a_web_server(cli, sandbox):
    sandbox.write("index.html", "from inside")
    serve(sandbox, command="python -m http.server 8000 --bind 127.0.0.1")
    forwarder = cli.start("forward", sandbox.id, ":8000")
    _, address, *rest = forwarder.stdout.readline().decode().split()
    assert rest == ["to", "port", "8000", "of", sandbox.id]

    curl = ["curl", "-s", "--noproxy", "*", f"http://{address}/"]
    assert wait_until(lambda: subprocess.run(curl, capture_output=True).stdout) == b"from inside"
    assert "in use" in cli.complaint("forward", sandbox.id, f"{address.split(':')[1]}:8000")


@pytest.mark.race
def test_forward_carries_many_connections_both_ways(cli, sandbox):
    serve(sandbox, code=ECHO)
    wait_until(lambda: sandbox.execute(command="test -e listening")["success"])
    forwarder = cli.start("forward", "--json", sandbox.id, "0:7000", "0:7001")
    echo, closed = (
        ("127.0.0.1", json.loads(forwarder.stdout.readline())["local_port"]) for _ in "12"
    )

    def round_trip(size):
        data = os.urandom(size)
        with socket.create_connection(echo, PATIENCE) as link, ThreadPoolExecutor() as sender:
            sender.submit(lambda: (link.sendall(data), link.shutdown(socket.SHUT_WR)))
            return link.makefile("rb").read() == data + b"bye"

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(round_trip, [0, 1, 1000, 70_000, 1 << 20, 8 << 20]))

    with pytest.raises(ConnectionResetError), socket.create_connection(closed, PATIENCE) as link:
        link.recv(1)
    assert b"7001" in forwarder.stderr.readline()

    with socket.create_connection(echo, PATIENCE) as link:
        link.sendall(b"x")
        assert link.recv(1) == b"x"
        forwarder.send_signal(signal.SIGINT)
        assert forwarder.wait(PATIENCE) == -signal.SIGINT
        with pytest.raises(ConnectionResetError):
            link.recv(1)
