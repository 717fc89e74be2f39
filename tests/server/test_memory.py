"""Transfers and streams pass through the server without piling up in it."""

import re
import zlib
from pathlib import Path

import pytest

MIB = 1 << 20


def peak_resident_mib(server):
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024


@pytest.mark.slow
def test_256_mib_each_way_and_a_stream_of_1_gib_fit_in_64_mib(start_server):
    server = start_server()
    api, box = server.api, server.api.create("python")

    sent = received = 0

    def blocks():
        nonlocal sent
        for number in range(256):
            block = number.to_bytes(4, "big") * (MIB // 4)
            sent = zlib.crc32(block, sent)
            yield block

    assert api.put(f"{box.route}/files", blocks(), path="big").expect(200)["size"] == 256 * MIB
    with api.open("GET", f"{box.route}/files", path="big") as response:
        while block := response.read(MIB):
            received = zlib.crc32(block, received)
    assert received == sent

    code = "import os\nfor _ in range(16384): os.write(1, b'@' * 65536)"
    body = {"sandbox_id": box.id, "code": code, "stream": True, "timeout_seconds": 600}
    streamed = 0
    with api.open("POST", "/api/v1/execute", body) as response:
        while block := response.read(MIB):
            streamed += block.count(b"@")
    assert streamed == 1024 * MIB

    assert peak_resident_mib(server) < 64
