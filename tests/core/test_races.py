"""Destroy, expiry and disconnects, racing the calls that they end."""

import contextlib
import http.client
import io
import json
import os
import random
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until
from server.raw import metric

pytestmark = pytest.mark.race

LIST = "/api/v1/sandboxes"
CONTENT = random.Random(0).randbytes(200_000)


def archive():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        member = tarfile.TarInfo("f")
        member.size = len(CONTENT)
        tar.addfile(member, io.BytesIO(CONTENT))
    return out.getvalue()


def execute(box):
    reply = box.try_execute(command=f"echo {box.id}; sleep 0.01; echo done")
    if reply.status == 200 and reply.json["success"]:
        assert reply.json["stdout"] == f"{box.id}\ndone\n"
    elif reply.status == 200:
        assert reply.json["outcome"] in ("cancelled", "lost"), reply.json
    return reply


def download(box):
    reply = box.api.get(f"{box.route}/files", path="data")
    assert reply.status != 200 or reply.body == CONTENT
    return reply


def hang_up(box):
    with contextlib.closing(box.api.connect()) as link:
        body = json.dumps({"sandbox_id": box.id, "command": "sleep 600", "stream": True})
        link.request("POST", "/api/v1/execute", body)
    return box.api.get(f"{box.route}/entries")


CALLS = [
    execute,
    download,
    hang_up,
    lambda box: box.api.put(f"{box.route}/archive", archive(), path="tree"),
    lambda box: box.api.patch(box.route, {}),
]

ENDINGS = {
    "destroy": lambda box: box.api.delete(box.route),
    "force": lambda box: box.api.delete(box.route, force="true"),
    "label": lambda box: box.api.delete(LIST, label=f"box={box.created['name']}"),
    "expiry": lambda box: box.api.patch(box.route, {"ttl_seconds": 0.02}),
}


def call_until_gone(box, call):
    while True:
        # A download that is cut must not look whole, and this is how it shows.
        with contextlib.suppress(http.client.IncompleteRead, ConnectionResetError):
            reply = call(box)
            assert reply.status in (200, 404, 503), reply
            if reply.status == 404:
                return reply.expect(404, "sandbox_not_found")


def descriptors(server):
    return len(os.listdir(f"/proc/{server.pid}/fd"))


def test_every_call_is_right_or_says_that_it_was_ended(start_server):
    server = start_server()
    api = server.api
    before = descriptors(server)

    with ThreadPoolExecutor(len(CALLS) + 2) as threads:
        for number, end in enumerate([*ENDINGS.values()] * 3):
            box = api.create("bash", name=f"b{number}", labels={"box": f"b{number}"})
            box.write("data", CONTENT)
            calls = [threads.submit(call_until_gone, box, call) for call in CALLS]
            time.sleep(number * 0.003)
            endings = list(threads.map(end, [box, box]))
            assert {reply.status for reply in endings} <= {200, 404, 503}
            for call in calls:
                call.result()

    wait_until(lambda: metric(api, "sandboxed_calls") == 0, "the end of every call")
    assert api.get(LIST).json["count"] == 0
    wait_until(lambda: descriptors(server) <= before + 2, "the descriptors' return")


def test_of_two_who_destroy_at_once_one_is_told_that_it_was_gone(api):
    with ThreadPoolExecutor(2) as threads:
        for _ in range(10):
            routes = [api.create("bash").route] * 2
            assert sorted(reply.status for reply in threads.map(api.delete, routes)) == [200, 404]


def test_one_shots_whose_clients_leave_at_any_moment_leave_nothing(start_server):
    api = start_server(config={"pool": {"size": 2, "runtimes": ["bash"]}}).api

    def leave(number):
        body = {"language": "bash", "command": "sleep 600", "timeout_seconds": 600}
        with contextlib.closing(api.connect()) as link:
            link.request("POST", "/api/v1/run", json.dumps(body | {"stream": number % 2 == 0}))
            time.sleep(number * 0.001)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(leave, range(30)))
    wait_until(lambda: metric(api, "sandboxed_calls") + metric(api, "sandboxed_sandboxes") == 0)
