"""The far side of the proxy: servers on loopback, and a program inside that talks to them."""

import contextlib
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

NAMES = ["a.test", "b.test", "deep.x.b.test", "unlisted.test", "direct.test"]
NETWORK = {
    "hosts": dict.fromkeys(NAMES, "127.0.0.1")
    | {"shut.test": "127.0.0.2", "near.test": "127.0.0.3"},
    "open_ranges": ["127.0.0.0/31", "127.0.0.2"],
    "closed_ranges": ["127.0.0.2/32"],
}

# Sends each of its inputs to the proxy on a connection of its own, and prints the answers.
TALK = """
import json, os, socket, sys
port = int(os.environ["http_proxy"].rpartition(":")[2])
answers = []
for text in json.load(sys.stdin):
    with socket.create_connection(("127.0.0.1", port)) as proxy:
        proxy.sendall(text.encode())
        proxy.shutdown(socket.SHUT_WR)
        answers.append(proxy.makefile("rb").read().decode())
print(json.dumps(answers))
"""


def talk(box, *texts):
    return json.loads(box.output(code=TALK, stdin=json.dumps(texts)))


def connect(authority, then=""):
    return f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n{then}"


class Echo(socketserver.StreamRequestHandler):
    """Answers only when its peer has finished sending."""

    def handle(self):
        self.wfile.write(self.rfile.read())


class Web(BaseHTTPRequestHandler):
    """Answers with what it was asked, and says nothing of closing."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = (
            f"{self.server.server_address[1]} {self.path} {self.headers['Host']} ".encode() + body
        )
        self.send_response(200)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class Host(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@contextlib.contextmanager
def serving(handler):
    with Host(("127.0.0.1", 0), handler) as host:
        threading.Thread(target=host.serve_forever, args=[0.05]).start()
        try:
            yield host.server_address[1]
        finally:
            host.shutdown()
