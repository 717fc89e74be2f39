"""Why a sandbox ended, and what the log and the metrics say of its life."""

import contextlib
import time

from harness import wait_until
from server.raw import metric

LIST = "/api/v1/sandboxes"


def reason_for(box, reference=None):
    wait_until(lambda: box.api.get(box.route).status == 404, "the sandbox's end")
    return box.api.get(f"{LIST}/{reference or box.id}").expect(404, "sandbox_not_found")["error"]


def test_a_recently_ended_sandbox_says_why(api):
    destroyed, old, idle = (api.create("bash", name=f"ending-{n}") for n in range(3))
    destroyed.destroy()
    api.patch(old.route, {"ttl_seconds": 0.05})
    api.patch(idle.route, {"idle_timeout_seconds": 0.05})

    assert "it was destroyed" in reason_for(destroyed)
    assert "it was destroyed" in reason_for(destroyed, "ending-0")
    assert "lifetime" in reason_for(old)
    assert "idle for 0.05 s" in reason_for(idle)
    assert "idle" in idle.try_execute(command="true").expect(404)["error"]


def test_a_call_is_told_why_its_sandbox_ended(api):
    endings = [
        (lambda box: box.destroy(force=True), "cancelled", "destroyed"),
        (lambda box: box.destroy(force=False), "cancelled", "destroyed"),
        (lambda box: api.patch(box.route, {"ttl_seconds": 0.05}), "lost", "lifetime"),
    ]
    for end, outcome, says in endings:
        box = api.create("bash")
        with box.stream(command="echo up; sleep 600", timeout_seconds=600) as events:
            next(events)
            end(box)
            (last,) = events
        assert last.data["outcome"] == outcome and says in last.data["error"], last.data


def test_graces_run_side_by_side(api):
    """One after another, these would take 40 s."""
    boxes = [api.create("bash", labels={"test": "graces"}) for _ in range(20)]
    with contextlib.ExitStack() as streams:
        calls = [
            streams.enter_context(box.stream(command="trap '' TERM; echo up; exec sleep 600"))
            for box in boxes
        ]
        for events in calls:
            next(events)
        began = time.monotonic()
        assert api.delete(LIST, label="test=graces").expect(200)["count"] == 20
        assert 2 <= time.monotonic() - began < 39
        assert [list(events)[-1].data["outcome"] for events in calls] == ["cancelled"] * 20


def test_a_life_is_audited_and_counted_without_its_secrets(start_server):
    server = start_server()
    api = server.api
    box = api.create("bash", name='a"\n{"x', env={"KEY": "s3cret"}, files={"f": "s3cret"})
    box.sh("echo s3cret", stdin="s3cret")
    box.execute(argv=["sleep", "600"], timeout_seconds=0.01, env={"A": "s3cret"})
    api.post(f"{box.route}/processes", {"command": "echo s3cret"}).expect(201)
    assert metric(api, "sandboxed_sandboxes") == 1
    box.destroy()

    lines = [line for line in server.log_lines() if line["level"] == "audit"]
    assert [(line["message"], line.get("outcome") or line.get("cause")) for line in lines] == [
        ("sandbox created", None),
        ("executed", "exited"),
        ("executed", "timeout"),
        ("process started", None),
        ("sandbox ended", "destroyed"),
    ]
    assert {(line["tenant"], line["sandbox_id"]) for line in lines} == {("default", box.id)}
    assert lines[0]["name"] == 'a"\n{"x' and all(line["request_id"] for line in lines)
    assert "s3cret" not in server.log

    for series, value in {
        "sandboxed_sandboxes": 0,
        "sandboxed_calls": 0,
        'sandboxed_executions_total{language="bash",outcome="timeout"}': 1,
        'sandboxed_execute_seconds_count{language="bash"}': 2,
        'sandboxed_create_seconds_count{language="bash",start="cold"}': 1,
        'sandboxed_sandboxes_ended_total{cause="destroyed"}': 1,
    }.items():
        assert metric(api, series) == value, series


def test_code_is_audited_on_request(start_server):
    server = start_server(config={"audit_code": True})
    server.api.run("bash", code="echo one\necho two")
    assert [line["code"] for line in server.log_lines() if "code" in line] == ["echo one\necho two"]
