"""Chaining to a company's proxy, which a small server on loopback plays."""

import base64
import json
import socketserver
import subprocess

import pytest

from harness import PATIENCE, server_environment
from network.hosts import NETWORK, Echo, connect, serving, talk

CREDENTIALS = base64.b64encode(b"ada:p@ss").decode()
ALLOW = {"allow": ["a.test", "b.test", "near.test", "direct.test"]}


class Proxy(socketserver.StreamRequestHandler):
    """Answers with all that it was sent but the credentials, and refuses b.test.

    Its page for /failing quotes the whole request, as some versions of Squid do.
    """

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n")).decode()
        proof = f"Proxy-Authorization: Basic {CREDENTIALS}\r\n"
        if "/failing" in head:
            self.wfile.write(
                f"HTTP/1.1 503 X\r\nX-Squid-Error: ERR_DNS_FAIL 0\r\n\r\n{head}".encode()
            )
            return
        status = 200 if proof in head and "b.test" not in head else 407
        self.wfile.write(f"HTTP/1.1 {status} X\r\n\r\n{head.replace(proof, '')}".encode())
        self.wfile.write(self.rfile.read())


def test_allowed_requests_go_through_it(start_server):
    with serving(Proxy) as proxy, serving(Echo) as echo:
        chain = {"proxy": f"http://ada:p%40ss@127.0.0.1:{proxy}/", "no_proxy": ["direct.test"]}
        server = start_server(config={"network": NETWORK | chain})
        tunnel, plain, traced, failed, chunked, turned_down, unlisted, private, direct = talk(
            server.api.create(network=ALLOW),
            connect("a.test:443", "early"),
            "PUT http://a.test/x HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi"
            + connect("unlisted.test:1"),
            "TRACE http://a.test/ HTTP/1.1\r\nMax-Forwards: 0\r\n\r\n",
            "GET http://a.test/failing HTTP/1.1\r\n\r\n",
            "PUT http://a.test/x HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            connect("b.test:443"),
            connect("unlisted.test:443"),
            connect("near.test:443"),
            connect(f"direct.test:{echo}", "direct"),
        )
    assert tunnel.endswith(
        "established\r\n\r\nCONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\nearly"
    )
    assert "PUT http://a.test/x HTTP/1.1\r\nHost: a.test\r\n" in plain and plain.endswith("\r\nhi")
    assert "TRACE" in traced and "Max-Forwards" not in traced
    assert "answered 503" in failed and CREDENTIALS not in failed
    assert chunked.startswith("HTTP/1.1 411")
    assert turned_down.startswith("HTTP/1.1 502") and "answered 407" in turned_down
    assert unlisted.startswith("HTTP/1.1 403") and private.startswith("HTTP/1.1 403")
    assert direct.endswith("established\r\n\r\ndirect")
    assert "p%40ss" not in server.log and CREDENTIALS not in server.log


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("proxy", "socks5://ada:secret@127.0.0.1:1"),
        ("open_ranges", ["127.0.0.0/40"]),
        ("hosts", {"a.test": "b.test"}),
    ],
)
def test_a_wrong_setting_stops_the_start(binary, tmp_path, key, value):
    (tmp_path / "config").write_text(json.dumps({"network": {key: value}}))
    command = [binary, "server", "-p", "0", "--config", tmp_path / "config"]
    ended = subprocess.run(
        command, env=server_environment(), capture_output=True, text=True, timeout=PATIENCE
    )
    assert ended.returncode != 0
    assert f"network.{key}" in ended.stderr and "secret" not in ended.stderr
