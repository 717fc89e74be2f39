"""The protocol's edges, the guards against browsers, Unix sockets and TLS."""

import contextlib
import json
import os
import socket
import ssl
import stat
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Api, Sandbox, wait_until
from server.raw import WebSocket, dial, exchange, head, read_reply, read_to_end


@pytest.fixture
def local(server):
    api = Api(server.url)
    yield api
    api.destroy_all_made()


def test_ambiguous_framing_is_refused_and_ends_the_connection(local):
    smuggled = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
    for headers in [
        "Content-Length: 0\r\nContent-Length: 44",
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: gzip",
        "Content-Length: +0",
        "Content-Length : 44",
        "Host: localhost",
    ]:
        with dial(local) as link:
            start = f"POST /api/v1/run HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n"
            link.sendall(start.encode() + smuggled)
            link.shutdown(socket.SHUT_WR)
            received = read_to_end(link)
        assert b"healthy" not in received, headers
        assert received.startswith((b"HTTP/1.1 400", b"HTTP/1.1 501")), (headers, received)


@pytest.mark.race
def test_one_connection_carries_many_requests(local):
    box = local.create("bash")
    large = os.urandom(300_000)
    with dial(local) as link:

        def call(method, route, body=b""):
            link.sendall(head(local, method, route, {"Content-Length": len(body)}) + body)
            return read_reply(link, method)

        call("GET", "/nowhere").expect(404)
        call("POST", "/api/v1/execute", b"{").expect(400)
        call("PUT", f"{box.route}/files?path=small", b"few").expect(200)
        call("PUT", f"{box.route}/files?path=large", large).expect(200)
        assert call("GET", f"{box.route}/files?path=small").expect(200) == b"few"
        assert call("HEAD", "/health").status == 200
        assert call("GET", f"{box.route}/files?path=large").expect(200) == large


@pytest.mark.race
def test_uploads_that_are_cut_at_any_point_leave_the_file_and_the_server_whole(local):
    box = local.create("bash")
    box.write("kept", "old")
    request = head(local, "PUT", f"{box.route}/files?path=kept", {"Content-Length": 200_000})

    def cut_after(size):
        with dial(local) as link:
            link.sendall(request + bytes(size))
            link.shutdown(socket.SHUT_WR)
            assert b" 200 " not in read_to_end(link)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cut_after, [0, 1, 70_000, 199_999] * 4))
    assert box.read("kept") == b"old"


@pytest.mark.slow
def test_idle_streams_and_websockets_are_kept_alive(local):
    box = local.create("bash")
    pid = local.post(f"{box.route}/processes", {"command": "cat", "terminal": {}}).json["pid"]
    began = time.monotonic()
    with (
        WebSocket(local, f"{box.route}/processes/{pid}/terminal") as terminal,
        local.open("GET", f"{box.route}/processes/{pid}/output") as events,
    ):
        assert events.readline() == b": keep-alive\n"
        assert time.monotonic() - began > 14.9
        assert terminal.reader.read(2) == bytes([0x80 | terminal.PING, 0])
        assert time.monotonic() - began > 19.9


def test_a_refusal_reaches_a_client_that_sends_its_whole_body_first(local):
    size = 24 << 20
    box = local.create("bash")
    for route, status in [("/nowhere", 404), (f"{box.route}/files?path=/usr/x", 403)]:
        request = head(local, "PUT", route, {"Content-Length": size}) + bytes(size)
        exchange(local, request).expect(status)


def test_a_client_that_asks_first_is_refused_before_it_sends(local):
    headers = {"Content-Length": 1 << 40, "Expect": "100-continue"}
    exchange(local, head(local, "POST", "/api/v1/run", headers)).expect(413, "too_large")


def test_a_route_without_a_body_ignores_64_kib(local):
    local.get("/health", bytes(64 << 10)).expect(200)
    local.get("/health", bytes((64 << 10) + 1)).expect(413, "too_large")


@pytest.mark.slow
def test_a_page_holds_100_sandboxes_by_default(start_server):
    api = start_server().api
    for count in range(1, 102):
        api.create("bash")
        if count >= 100:
            page = api.get("/api/v1/sandboxes").expect(200)
            assert (page["count"], "next_cursor" in page) == (100, count > 100)


def test_a_head_may_hold_about_32_kib(local):
    exchange(local, head(local, "GET", "/health", {"X-Padding": "a" * (30 << 10)})).expect(200)
    with dial(local) as link:
        with contextlib.suppress(ConnectionError):
            link.sendall(head(local, "GET", "/health", {"X-Padding": "a" * (32 << 10)}))
        assert b"healthy" not in read_to_end(link)


def test_a_stream_to_an_old_client_is_not_chunked(local):
    body = json.dumps({"language": "bash", "code": "echo old", "stream": True})
    with dial(local) as link:
        link.sendall(
            f"POST /execute HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        _, events = read_to_end(link).split(b"\r\n\r\n", 1)
    assert events.startswith(b'event: stdout\ndata: {"text":"old\\n"}\n\nevent: result\n')


def test_foreign_hosts_and_origins_are_refused(local):
    port = local.address.port
    for host in ["localhost", f"LOCALHOST:{port}", f"127.0.0.1:{port}", f"[::1]:{port}"]:
        local.get("/health", headers={"Host": host, "Origin": f"http://{host}"}).expect(200)
    for host in ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test:80", "localhost:x"]:
        reply = local.get("/health", headers={"Host": host, "Origin": f"http://{host}"})
        assert "http.allowed_hosts" in reply.expect(403, "forbidden")["error"]
    for origin in ["http://evil.test", "null", "", "http://127.0.0.1:1", f"{local.url}.evil.test"]:
        for method, route in [("GET", "/"), ("POST", "/api/v1/run"), ("OPTIONS", "/mcp")]:
            reply = local.request(method, route, headers={"Origin": origin})
            assert reply.status == 403, (origin, route)
            assert "Access-Control-Allow-Origin" not in reply.headers


def test_listed_hosts_and_origins_are_let_in(start_server):
    listed = {"allowed_hosts": ["box.test"], "allowed_origins": ["https://app.test/"]}
    api = start_server(config={"http": listed}, key="secret").api
    api.get("/health", headers={"Host": "box.test:443"}).expect(200)

    asking = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
    preflight = api.with_key(None).request("OPTIONS", "/api/v1/run", headers=asking)
    assert preflight.status == 204
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]
    reply = api.get("/api/v1/sandboxes", headers={"Origin": "https://app.test"})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, "https://app.test")
    api.get("/health", headers={"Origin": "http://app.test"}).expect(403)


def test_the_console_is_locked_down_and_downloads_are_attachments(local):
    page = local.get("/")
    assert page.headers.get_content_type() == "text/html"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "script-src 'self';" in page.headers["Content-Security-Policy"]
    local.get("/console/..%2Fopenapi.yaml").expect(404)

    box = local.create("bash")
    name = 'a"\r\nSet-Cookie: x.html'
    box.write(name, "<script>alert(1)</script>")
    reply = local.get(f"{box.route}/files", path=name)
    assert reply.headers.get_content_disposition() == "attachment"
    assert reply.headers.get_filename() == name
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    assert reply.headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert "Set-Cookie" not in reply.headers


def test_a_unix_socket_is_private_and_replaces_only_a_dead_one(start_server):
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/api.sock"
        args = ["--listen", f"unix:{path}"]
        first = start_server(args=args)
        assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
        with pytest.raises(AssertionError, match="already in use"):
            start_server(args=args)

        first.kill()
        wait_until(lambda: refuses_connections(first.api))
        second = start_server(args=args)
        assert second.api.run("bash", code="echo hi")["stdout"] == "hi\n"
        second.stop()
        assert not os.path.exists(path)


def refuses_connections(api):
    try:
        api.get("/health")
    except ConnectionError:
        return True
    return False


def make_certificate(directory, name):
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    command = [
        "openssl",
        "req",
        "-x509",
        *options.split(),
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def test_tls_carries_calls_streams_transfers_and_websockets(start_server, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    server = start_server(args=["--tls-certificate", certificate, "--tls-key", key])
    assert server.url.startswith("https://")
    api = Api(server.url, tls=ssl.create_default_context(cafile=certificate))
    box = api.create("bash")

    older = ssl.create_default_context(cafile=certificate)
    older.maximum_version = ssl.TLSVersion.TLSv1_2
    Api(server.url, tls=older).get("/health").expect(200)

    def shakes_hands(version):
        options = [version, "-cipher", "DEFAULT@SECLEVEL=0", "-connect", api.address.netloc]
        done = subprocess.run(["openssl", "s_client", *options], input=b"", capture_output=True)
        return b"BEGIN CERTIFICATE" in done.stdout

    assert (shakes_hands("-tls1_2"), shakes_hands("-tls1_1")) == (True, False)

    content = os.urandom(3 << 20)
    box.write("blob", content)
    assert box.read("blob") == content
    with box.stream(command="echo streamed") as events:
        assert [event.name for event in events] == ["stdout", "result"]

    started = api.post(f"{box.route}/processes", {"command": "read -r x; exit $x", "terminal": {}})
    with api.websocket(f"{box.route}/processes/{started.expect(201)['pid']}/terminal") as terminal:
        terminal.send(b"7\n")
        assert json.loads(list(terminal)[-1])["exit_code"] == 7

    with dial(api) as link:
        link.sendall(head(api, "GET", "/health"))
        assert b"healthy" not in read_to_end(link)


@pytest.mark.race
def test_a_renewed_certificate_is_taken_once_its_key_is_there(start_server, tmp_path):
    certificate, key = make_certificate(tmp_path, "old")
    new_certificate, new_key = make_certificate(tmp_path, "new")
    server = start_server(config={"tls": {"certificate": certificate, "key": key}})
    trusts_old, trusts_new = (
        Api(server.url, tls=ssl.create_default_context(cafile=each))
        for each in (certificate, new_certificate)
    )
    box = trusts_old.create("bash")

    with box.stream(command="until test -e go; do sleep 0.05; done", timeout_seconds=600) as events:
        new_certificate.replace(certificate)
        wait_until(lambda: "keeping the last good TLS certificate" in server.log, "the warning")
        trusts_old.get("/health").expect(200)

        new_key.replace(key)
        wait_until(lambda: "TLS certificate renewed" in server.log, "the renewal")
        with pytest.raises(ssl.SSLCertVerificationError):
            trusts_old.get("/health")
        Sandbox(trusts_new, box.id, box.created).write("go", "")
        assert list(events)[-1].data["success"]


def test_a_key_in_a_pipe_is_read_once(start_server, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=[key.read_text()], daemon=True).start()

    server = start_server(config={"tls": {"certificate": certificate, "key": pipe}})
    time.sleep(0.6)  # Files are looked at again every quarter of a second.
    Api(server.url, tls=ssl.create_default_context(cafile=certificate)).get("/health").expect(200)
    server.stop()


def test_tls_mistakes_stop_the_start(start_server, tmp_path):
    certificate, _ = make_certificate(tmp_path, "one")
    _, other_key = make_certificate(tmp_path, "other")
    for tls, words in [
        ({"certificate": certificate}, "both"),
        ({"certificate": certificate, "key": other_key}, "not a PEM certificate and its key"),
        ({"certificate": certificate, "key": tmp_path / "absent"}, "absent"),
    ]:
        with pytest.raises(AssertionError, match=words):
            start_server(config={"tls": tls})
