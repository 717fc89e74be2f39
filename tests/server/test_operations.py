"""Logs, metrics, shutting down, and the private server."""

import json
import os
import re
import signal
import subprocess

import pytest

from harness import PATIENCE, ROOT, Api, server_environment, wait_until
from server.raw import dial, head, metric

WAITING = "echo started; until test -e go; do sleep 0.05; done; echo finished"


def test_the_start_says_where_it_listens_and_what_is_enforced(server):
    assert re.search(r"listening on http://127\.0\.0\.1:\d+\n", server.stdout)
    assert re.search(r"backend: +local\n", server.stdout)
    assert re.search(r"enforced: .*network", server.stdout)


def test_log_lines_carry_the_request_id_and_cannot_be_forged(start_server):
    server = start_server()
    forgery = 'x"}\n{"message": "forged"}\x1b[2J'
    body = {"language": "bash", "name": forgery, "code": "echo sensitive", "env": {"A": "hush"}}
    reply = server.api.post("/api/v1/run", body, headers={"X-Request-Id": "trace-7"})
    assert reply.headers["X-Request-Id"] == "trace-7"
    for given, is_kept in [("a" * 64, True), ("a" * 65, False), ('a", "tenant": "b', False)]:
        reply = server.api.get("/health", headers={"X-Request-Id": given})
        assert (reply.headers["X-Request-Id"] == given) == is_kept
    server.stop()

    lines = [json.loads(line) for line in server.log.splitlines()]
    traced = [line for line in lines if line.get("request_id") == "trace-7"]
    assert sum(line["level"] == "audit" for line in traced) >= 3, traced
    assert {"route": "/api/v1/run", "status": 200, "tenant": "default"}.items() <= traced[
        -1
    ].items()
    assert not any(line["message"] == "forged" for line in lines)
    assert not re.search("sensitive|hush|\x1b", server.log)


def test_metrics_count_requests_by_route_and_not_by_path(start_server):
    api = start_server().api
    for number in range(3):
        api.get(f"/api/v1/sandboxes/absent-{number}").expect(404)
        api.request(f"ODD{number}", f"/odd/{number}").expect(404)

    labels = 'method="GET",route="/api/v1/sandboxes/{id}"'
    for series in [
        f'sandboxed_http_requests_total{{{labels},status="404"}}',
        f"sandboxed_http_request_duration_seconds_count{{{labels}}}",
        'sandboxed_http_requests_total{method="other",route="other",status="404"}',
    ]:
        wait_until(lambda series=series: metric(api, series) == 3, series)


@pytest.mark.race
def test_sigterm_lets_running_calls_finish_and_refuses_new_ones(start_server):
    server = start_server(config={"drain_seconds": 600})
    api, box = server.api, server.api.create("bash")
    pid = api.post(f"{box.route}/processes", {"command": "sleep 600"}).expect(201)["pid"]
    with (
        box.stream(command=WAITING, timeout_seconds=600) as events,
        api.open("GET", f"{box.route}/processes/{pid}/output"),
        dial(api) as upload,
    ):
        # An upload that is under way is the only way left to tell the call to end.
        headers = {"Transfer-Encoding": "chunked", "Expect": "100-continue"}
        upload.sendall(head(api, "PUT", f"{box.route}/files?path=go", headers))
        assert upload.recv(100).startswith(b"HTTP/1.1 100")
        next(events)

        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: api.get("/ready").status == 503)
        box.try_execute(command="true").expect(503, "backend_unavailable")
        api.get("/health").expect(200)

        upload.sendall(b"0\r\n\r\n")
        *output, result = events
        assert (output[0].data["text"], result.data["success"]) == ("finished\n", True)
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.race
@pytest.mark.parametrize(
    ("drain_seconds", "signals"),
    [(0.2, [signal.SIGTERM]), (600, [signal.SIGTERM, signal.SIGTERM]), (600, [signal.SIGINT])],
)
def test_calls_that_outlast_the_drain_are_told_so(start_server, drain_seconds, signals):
    server = start_server(config={"drain_seconds": drain_seconds})
    with server.api.create("bash").stream(command=WAITING, timeout_seconds=600) as events:
        next(events)
        for number in signals:
            server.process.send_signal(number)
            wait_until(lambda: "shutting down" in server.log)
        assert list(events)[-1].data["outcome"] == "cancelled"
    assert server.process.wait(PATIENCE) == 0


def test_a_private_server_serves_its_parent_until_its_input_ends(binary):
    environment = server_environment(SANDBOXED_API_KEY="unused", SANDBOXED_LISTEN="unix:/no/where")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [binary, "server", "--private"]
    with subprocess.Popen(command, env=environment, text=True, **pipes) as server:
        url = server.stdout.readline().strip()
        directory = os.path.dirname(url.removeprefix("unix:"))
        assert os.stat(directory).st_mode & 0o777 == 0o700

        server.send_signal(signal.SIGINT)
        # None of the standard signals is blocked or ignored inside.
        masks = Api(url).create("bash").output(argv=["grep", "^Sig[BI]", "/proc/self/status"])
        assert [int(mask, 16) % (1 << 31) for mask in masks.split()[1::2]] == [0, 0]
        assert server.communicate(timeout=PATIENCE) == ("", "")
    assert server.returncode == 0
    assert not os.path.exists(directory)


def test_every_metric_is_documented():
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.c"))
    defined = set(re.findall(r'"(sandboxed_[a-z_]+)"', sources))
    documented = set(re.findall(r"`(sandboxed_\w+)`", (ROOT / "docs/operations.md").read_text()))
    assert defined == documented
