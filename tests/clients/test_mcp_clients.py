"""The official MCP clients, against the real server."""

import json

import pytest

from clients.launch import run_program

TRANSPORTS = ["stdio", "sse", "http"]


def test_every_typescript_client_works_on_every_transport(api, binary):
    plan = {"url": api.url, "key": api.key, "binary": binary, "transports": TRANSPORTS}
    assert run_program("mcp_clients.mjs", plan) == {
        "1.8.0": ["stdio", "sse"],
        **dict.fromkeys(["1.12.3", "1.17.5", "1.32.3", "2.6.0", "2.6.0 stateless"], TRANSPORTS),
    }


@pytest.mark.anywhere
def test_the_stateless_client_works_on_any_deployment(api):
    clients = ["2.6.0 stateless"]
    plan = {"url": api.url, "key": api.key, "clients": clients, "transports": ["http"]}
    assert run_program("mcp_clients.mjs", plan) == {"2.6.0 stateless": ["http"]}


@pytest.mark.slow
def test_the_python_client_works_on_every_transport(server, binary):
    revisions = run_program("mcp_client.py", {"url": server.url, "binary": binary})
    assert revisions == dict.fromkeys(TRANSPORTS, ["2025-11-25", "2026-07-28"])


@pytest.mark.slow
def test_an_agent_turns_a_shared_csv_into_a_chart(binary, tmp_path):
    (tmp_path / "sales.csv").write_text("region,amount\nnorth,3\nsouth,5\nnorth,4\n")
    seen = run_program("mcp_agent.mjs", {"binary": binary, "folder": tmp_path})

    assert seen["finalOutput"] == "Done."
    assert {"upload_file", "download_file"} <= set(seen["tools"])
    analysis = json.dumps(seen["results"][2])
    assert "{'north': 7, 'south': 5}" in analysis and "iVBORw0KGgo" in analysis
    assert (tmp_path / "out" / "chart.png").read_bytes().startswith(b"\x89PNG")
