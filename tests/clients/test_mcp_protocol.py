"""JSON-RPC, the revisions and the three transports."""

import base64
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clients.mcp_wire import (
    ENDLESS,
    STATELESS,
    Http,
    LegacySse,
    Stdio,
    cancellation,
    initialize,
    is_running,
    request,
    stateless,
    tool_call,
)
from harness import PATIENCE, Server, wait_until
from sdk import support

HANDSHAKE_REVISIONS = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]
MAX_MESSAGE = 32 << 20


def code_of(response):
    return response["error"]["code"]


def ping_of_size(size):
    return json.dumps(request("ping", 1)).encode().ljust(size)


def test_initialize_settles_on_a_revision(api):
    for wanted, settled in [*((r, r) for r in HANDSHAKE_REVISIONS), ("1999-01-01", "2025-11-25")]:
        result = api.post("/mcp", initialize(wanted)).expect(200)["result"]
        assert result["protocolVersion"] == settled
        assert result["capabilities"] == {"tools": {}} and "resultType" not in result


def test_no_bad_message_ends_a_stdio_server(binary):
    with Stdio(binary) as mcp:
        assert code_of(mcp.ask(request("tools/list"))) == -32600
        assert code_of(mcp.ask([request("ping")])) == -32600
        assert code_of(mcp.ask(request("initialize"))) == -32602
        assert "tools" in mcp.ask(stateless(request("tools/list"))[0])["result"]
        assert "result" in mcp.ask(initialize())

        for message, code, id in [
            (b"{", -32700, None),
            (b'"\xff"', -32700, None),
            (b"[" * 100, -32700, None),
            (b"7", -32600, None),
            (ping_of_size(MAX_MESSAGE + 1), -32600, None),
            ([request("ping")], -32600, None),
            (initialize() | {"id": 2}, -32600, 2),
            ({"id": 3, "method": "ping"}, -32600, 3),
            ({"jsonrpc": "2.0", "id": 4}, -32600, 4),
            (request("ping") | {"id": None}, -32600, None),
            (request("ping", 1.5), -32600, None),
            (request("ping", 5) | {"params": []}, -32602, 5),
            (request("resources/list", "six"), -32601, "six"),
            (request("tools/call", 7), -32602, 7),
            (tool_call("no_such_tool", 8), -32602, 8),
            (tool_call("upload_file", 9), -32602, 9),
            (request("tools/call", 10, name="list_sandboxes", arguments=1), -32602, 10),
        ]:
            response = mcp.ask(message)
            assert (code_of(response), response["id"]) == (code, id), str(message)[:80]

        for unanswered in [
            b" \r",
            cancellation("nothing"),
            {"jsonrpc": "2.0", "method": "notifications/unheard-of"},
            {"jsonrpc": "2.0", "id": 1, "result": {}},
        ]:
            mcp.send(unanswered)
        assert mcp.ask(request("ping", 0)) == {"jsonrpc": "2.0", "id": 0, "result": {}}


@pytest.mark.slow
def test_a_message_may_hold_32_mib(api, binary):
    with Stdio(binary) as mcp:
        assert mcp.ask(ping_of_size(MAX_MESSAGE))["result"] == {}
    assert api.post("/mcp", ping_of_size(MAX_MESSAGE)).expect(200)["result"] == {}


def test_batches_belong_to_one_revision(api, binary):
    batch = [request("ping", "a"), cancellation(0), tool_call("list_sandboxes", "b"), 5]
    with Stdio(binary) as mcp:
        mcp.ask(initialize("2025-03-26"))
        assert [response["id"] for response in mcp.ask(batch)] == ["a", "b", None]

    assert [response["id"] for response in api.post("/mcp", batch).expect(200)] == ["a", "b", None]
    api.post("/mcp", [cancellation(0)]).expect(202)
    assert len(api.post("/mcp", [request("ping")] * 64).expect(200)) == 64
    newer = {"MCP-Protocol-Version": "2025-06-18"}
    for body, headers in [([request("ping")] * 65, {}), ([], {}), (batch, newer)]:
        assert code_of(api.post("/mcp", body, headers=headers).expect(400)) == -32600


def test_a_batch_holds_no_more_descriptors_than_one_call(binary):
    with Stdio(binary) as mcp:
        mcp.ask(initialize("2025-03-26"))
        mcp.fields("create_sandbox", name="box", language="bash")
        descriptors = Path(f"/proc/{mcp.process.pid}/fd")
        before = len(list(descriptors.iterdir()))
        mcp.send([tool_call("run_command", id, sandbox_name="box", **ENDLESS) for id in range(64)])
        mcp.ask(request("ping"))
        assert len(list(descriptors.iterdir())) < before + 32
        for id in reversed(range(64)):
            mcp.send(cancellation(id))


def test_stateless_requests_are_checked_in_order(api):
    call, headers = stateless(tool_call("list_sandboxes"))
    for body, sent, status, code in [
        (request("tools/list"), {"MCP-Protocol-Version": STATELESS}, 400, -32602),
        (call, {}, 400, -32020),
        (*stateless(request("tools/list"), "2099-01-01"), 400, -32022),
        (call, headers | {"Mcp-Method": "tools/list"}, 400, -32020),
        (call, headers | {"Mcp-Name": "run_code"}, 400, -32020),
        (call, headers | {"Mcp-Name": "=?base64?="}, 400, -32020),
        (*stateless(request("ping")), 404, -32601),
        (*stateless(initialize()), 404, -32601),
        (request("ping"), {"MCP-Protocol-Version": "2099-01-01"}, 400, -32600),
        (request("nothing"), {}, 200, -32601),
        ("{", {}, 400, -32700),
    ]:
        assert code_of(api.post("/mcp", body, headers=sent).expect(status)) == code, (body, sent)

    encoded = f"=?base64?{base64.b64encode(b'list_sandboxes').decode()}?="
    reply = api.post("/mcp", call, headers=headers | {"Mcp-Name": encoded, "Mcp-Session-Id": "x"})
    assert reply.expect(200)["result"]["resultType"] == "complete"

    discover, headers = stateless(request("server/discover"))
    result = api.post("/mcp", discover, headers=headers).expect(200)["result"]
    assert result["supportedVersions"] == [STATELESS, *HANDSHAKE_REVISIONS]


def test_http_sessions_are_signed_and_can_be_ended(api):
    mcp = Http(api)
    assert mcp.ask(request("ping"))["result"] == {}
    session = mcp.headers["Mcp-Session-Id"]
    forged = {"Mcp-Session-Id": session[:-1] + ("1" if session[-1] == "0" else "0")}
    api.post("/mcp", request("ping"), headers=forged).expect(404)

    api.get("/mcp").expect(405)
    api.delete("/mcp", headers=mcp.headers).expect(204)
    mcp.post(request("ping")).expect(404)
    api.post("/messages", request("ping"), sessionId="unknown").expect(404)
    api.post("/messages", request("ping")).expect(404)


@pytest.mark.anywhere
def test_any_replica_serves_a_session(api, sandbox):
    # Each request has a new connection, so behind a Service these reach every replica.
    mcp = Http(api)
    box = {"sandbox_name": sandbox.id}
    pid = mcp.fields("run_command", **box, command="echo once", background=True)["pid"]
    checks = [mcp.fields("check_process", **box, pid=pid, wait_seconds=45) for _ in range(8)]
    assert "".join(check["output"] for check in checks) == "once\n"


def test_the_guards_answer_in_json_rpc(api):
    foreign = {"Origin": "https://evil.example"}
    for method, route in [("POST", "/mcp"), ("GET", "/sse"), ("POST", "/messages")]:
        assert code_of(api.request(method, route, headers=foreign).expect(403)) == -32600
    oversized = {"Content-Length": str(MAX_MESSAGE + 1)}
    assert code_of(api.post("/mcp", headers=oversized).expect(413)) == -32600


@pytest.mark.race
def test_only_its_own_session_cancels_a_call(api, sandbox):
    mine, other = Http(api), Http(api)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(
            mine.post, tool_call("run_command", 1, sandbox_name=sandbox.id, **ENDLESS)
        )
        wait_until(lambda: is_running(sandbox))
        assert code_of(mine.ask(tool_call("list_sandboxes", 1))) == -32600

        other.post(cancellation(1)).expect(202)
        mine.post(cancellation("1")).expect(202)
        assert is_running(sandbox) and not call.done()

        mine.post(cancellation(1)).expect(202)
        assert call.result(PATIENCE).body == b""
    wait_until(lambda: not is_running(sandbox))


@pytest.mark.race
def test_hanging_up_cancels_only_where_the_protocol_says_so(api, sandbox):
    call = tool_call("run_command", sandbox_name=sandbox.id, **ENDLESS)

    def hang_up_during(message, headers):
        sandbox.sh("rm -f pid")
        link = api.connect()
        link.request("POST", "/mcp", json.dumps(message), api.headers | headers)
        wait_until(lambda: is_running(sandbox))
        link.close()

    mcp = Http(api)
    hang_up_during(call, mcp.headers)
    assert sandbox.execute(command="sleep 0.3; kill -0 $(cat pid)")["success"]
    api.delete("/mcp", headers=mcp.headers).expect(204)
    wait_until(lambda: not is_running(sandbox))

    hang_up_during(*stateless(call))
    wait_until(lambda: not is_running(sandbox))

    with LegacySse(api) as legacy:
        legacy.ask(initialize())
        legacy.send(call)
        wait_until(lambda: is_running(sandbox))
    wait_until(lambda: not is_running(sandbox))
    wait_until(lambda: api.post(legacy.endpoint, request("ping")).status == 404)


def test_progress_rises_until_the_answer(api, sandbox):
    command = "until [ -e go ]; do sleep 0.05; done"
    call = tool_call(
        "run_command", 1, sandbox_name=sandbox.id, command=command, timeout_seconds=200
    )
    call["params"]["_meta"] = {"progressToken": 0}
    with api.events("POST", "/mcp", call, headers={"Accept": "text/event-stream"}) as events:
        messages = [next(events).data, next(events).data]
        sandbox.write("go", b"")
        *notifications, answer = messages + [event.data for event in events]

    assert answer["result"]["structuredContent"]["success"]
    reported = [(it["params"]["progressToken"], it["params"]["progress"]) for it in notifications]
    assert reported == [(0, n + 1) for n in range(len(notifications))]


@pytest.mark.race
def test_stdio_runs_64_calls_at_once_and_cancels_them(binary):
    with Stdio(binary) as mcp:
        mcp.ask(initialize())
        mcp.fields("create_sandbox", name="busy", language="bash")
        sleep = {"sandbox_name": "busy", "command": "exec sleep 600", "timeout_seconds": 600}
        for id in range(63):
            mcp.send(tool_call("run_command", id, **sleep))
        assert mcp.fields("list_sandboxes")["count"] == 1

        mcp.send(tool_call("run_command", 63, **sleep))
        assert "Too many calls" in mcp.error("list_sandboxes")

        for id in range(64):
            mcp.send(cancellation(id))
        count = {"sandbox_name": "busy", "command": "grep -lx sleep /proc/[0-9]*/comm | wc -l"}
        wait_until(lambda: mcp.call("run_command", **count)["content"][0]["text"] == "0\n")
    mcp.reader.join(PATIENCE)
    assert mcp.lines.empty(), "a cancelled call was answered"


@pytest.mark.parametrize("ending", ["end of input", signal.SIGTERM, signal.SIGKILL])
def test_a_stdio_servers_sandboxes_end_with_it(binary, ending):
    mcp = Stdio(binary)
    marker = f"600.{mcp.process.pid}"

    def is_alive():
        return support.is_running(f"sleep {marker}")

    mcp.ask(initialize())
    mcp.fields("create_sandbox", name="brief", language="bash")
    mcp.send(
        tool_call(
            "run_command", sandbox_name="brief", command=f"sleep {marker}", timeout_seconds=600
        )
    )
    wait_until(is_alive)
    began = time.monotonic()
    if ending == "end of input":
        mcp.process.stdin.close()
    else:
        mcp.process.send_signal(ending)
    assert mcp.process.wait(PATIENCE) == (-ending if ending == signal.SIGKILL else 0)
    assert ending != "end of input" or time.monotonic() - began > 1.99
    mcp.process.stdin.close()
    wait_until(lambda: not is_alive())


def test_a_call_that_was_piped_in_is_answered(binary):
    def is_answered():
        with Stdio(binary) as mcp:
            mcp.send(stateless(tool_call("list_sandboxes"))[0])
        mcp.reader.join(PATIENCE)
        return not mcp.lines.empty() and mcp.receive()["result"]["structuredContent"]

    # It has two seconds, which a busy machine may now and then not give it.
    assert wait_until(is_answered) == {"sandboxes": [], "count": 0}


def test_a_draining_server_still_answers_on_a_legacy_stream(start_server):
    server = start_server(config={"drain_seconds": 300})
    sandbox = server.api.create("bash")
    with LegacySse(server.api) as mcp:
        mcp.ask(initialize())
        command = "echo $$ >pid; sleep 1; echo finished"
        mcp.send(tool_call("run_command", sandbox_name=sandbox.id, command=command))
        wait_until(lambda: sandbox.execute(command="[ -s pid ]")["success"])
        server.process.send_signal(signal.SIGTERM)
        assert mcp.receive()["result"]["structuredContent"]["output"] == "finished\n"
        assert server.process.wait(PATIENCE) == 0


def test_the_mcp_command_serves_http_and_nothing_else(binary, tmp_path):
    # The harness would run `sandboxed server`; this prefix swaps the command's name.
    as_mcp = ["sh", "-c", 'program=$1; shift 2; exec "$program" mcp --sse "$@"', "sh"]
    server = Server(binary, tmp_path, prefix=as_mcp)
    try:
        assert Http(server.api).fields("list_sandboxes") == {"sandboxes": [], "count": 0}
        with LegacySse(server.api) as legacy:
            assert "result" in legacy.ask(initialize())
        server.api.get("/api/v1/sandboxes").expect(404)
    finally:
        server.stop()
