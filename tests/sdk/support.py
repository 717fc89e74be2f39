"""What the tests of the SDKs, the command line and the packages share."""

import contextlib
import glob
import http.server
import json
import random
import subprocess
import threading
from pathlib import Path

from harness import server_environment

SANDBOX = {
    "success": True,
    "sandbox_id": "mock-0123456789",
    "status": "running",
    "name": "mock",
    "language": "python",
    "namespace": "default",
    "labels": {},
    "limits": {},
    "network": "none",
    "enforced": {},
    "created_at": "2026-01-01T00:00:00.000Z",
    "expires_at": "2026-01-02T00:00:00.000Z",
}


def client_environment(url, api_key=None, **more):
    return server_environment(SANDBOXED_URL=url, SANDBOXED_API_KEY=api_key, **more)


def private_environment(binary, **more):
    """For a program that is to start its own server."""
    settings = {"SANDBOXED_URL": None, "SANDBOXED_BIN": binary, "SANDBOXED_POOL_SIZE": 0}
    return server_environment(**(settings | more))


def unique_sleep():
    """A command that outlasts any test, and that no other test runs."""
    return f"sleep 9{random.SystemRandom().randrange(10**8):08}"


def is_running(command):
    """Local sandboxes' processes can be seen from the host."""
    wanted = command.replace(" ", "\0").encode() + b"\0"
    for path in map(Path, glob.glob("/proc/[0-9]*/cmdline")):
        with contextlib.suppress(OSError):
            if path.read_bytes() == wanted:
                return True
    return False


class Exchange(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def reply(self, body, status=200, length=None):
        """A `length` that is more than the body's makes it a reply that was cut short."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def hang_up(self):
        self.close_connection = True

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def mock_server(answer):
    """For what a real server never does. `answer` takes an Exchange."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as server:
        server.answer, server.requests = answer, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_certificate(directory):
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command.split() + more, check=True, capture_output=True)
    return certificate, key
