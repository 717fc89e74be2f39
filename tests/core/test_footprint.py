"""What the server itself takes, however much passes through it."""

import itertools
import os
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import wait_until

pytestmark = pytest.mark.slow

MIB = 1 << 20


def status(server, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])


def pieces(response):
    return iter(lambda: response.read(MIB), b"")


@pytest.mark.timeout(900)
def test_large_transfers_and_output_stay_under_64_mib(start_server):
    server = start_server()
    api = server.api
    box = api.create("bash", limits={"memory_mb": 512, "disk_mb": 300})
    block = os.urandom(MIB)

    box.write("big", itertools.repeat(block, 256))
    with api.open("GET", f"{box.route}/files", path="big") as response:
        assert [piece == block for piece in pieces(response)] == [True] * 256
    with api.open("GET", f"{box.route}/archive") as response:
        assert sum(map(len, pieces(response))) > 256 * MIB
    box.sh("rm big")

    member = tarfile.TarInfo("big")
    member.size = 256 * MIB
    archive = [member.tobuf(), *[block] * 256, bytes(1024)]
    api.put(f"{box.route}/archive", iter(archive)).expect(200)
    assert box.sh("wc -c < big; rm big") == f"{256 * MIB}\n"

    flood = {"command": f"yes {'x' * 999} | head -c 1G", "timeout_seconds": 800}
    body = {"sandbox_id": box.id, "stream": True, **flood}
    with api.open("POST", "/api/v1/execute", body) as response:
        size, tail = 0, b""
        for piece in pieces(response):
            size, tail = size + len(piece), tail[-1000:] + piece[-1000:]
    assert size > 1024 * MIB and b'"stdout_bytes":1073741824' in tail and b'"success":true' in tail
    assert box.execute(**flood)["stdout_bytes"] == 1024 * MIB

    assert status(server, "VmHWM") < 64 * 1024


def test_an_idle_sandbox_takes_no_thread(start_server):
    server = start_server()
    at_first = status(server, "Threads")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: server.api.run("bash", code=""), range(64)))
    for _ in range(60):
        server.api.create("bash").sh("true")
    wait_until(lambda: status(server, "Threads") <= at_first, "the threads' end")
