"""The kinds of work in a soak. Each uses one sandbox, and checks that it gets its own result."""

import secrets


class WrongResultError(Exception):
    """A fault may cut a call short. It may never give it a wrong result, or another's."""


def expect_equal(got, want):
    if got != want:
        raise WrongResultError(got, want)


def expect_output(result, token):
    got = result["stdout"]
    expect_equal(got, token if result["success"] else token[: len(got)])
    assert (result["outcome"], result["stdout"]) == ("exited", token), result


def one_shot(api, token):
    expect_output(api.run("bash", argv=["printf", token]), token)


def python_with_input(api, token):
    expect_output(api.run("python", code="print(input()[::-1], end='')", stdin=token[::-1]), token)


def files_and_environment(api, token):
    box = api.create("bash", env={"TOKEN": token})
    box.write("in", token)
    expect_output(
        box.execute(command='ls -A /tmp | grep token; ls; echo "$TOKEN" >/tmp/token'), "in\n"
    )
    expect_equal((box.read("in"), box.read("/tmp/token")), (token.encode(), f"{token}\n".encode()))


def streamed(api, token):
    with api.create("bash").stream(command=f"for i in 1 2 3; do printf {token}; done") as events:
        *chunks, last = events
    assert last.name == "result", last
    expect_output(last.data | {"stdout": "".join(c.data["text"] for c in chunks)}, token * 3)


def disconnect(api, token):
    box = api.create("bash")
    with box.stream(command=f"printf {token}; exec sleep 600") as events:
        first = next(events)
        assert first.name == "stdout", first
        expect_equal(first.data["text"], token)
    expect_output(box.execute(argv=["printf", token]), token)


def session(api, token):
    box = api.create("bash")
    expect_output(box.execute(session="s", code=f"kept={token}"), "")
    expect_output(box.execute(session="s", code='printf "$kept"'), token)


def timeout(api, _token):
    result = api.run("bash", argv=["sleep", "600"], timeout_seconds=0.05)
    expect_equal(result["success"], False)
    assert result["outcome"] == "timeout", result


def left_to_expire(api, token):
    box = api.create("bash", idle_timeout_seconds=30)
    expect_output(box.execute(command=f"sleep 600 & printf {token}"), token)
    api.made.remove(box.id)


def runaway(api, token):
    box = api.create("bash", limits={"memory_mb": 64, "processes": 32, "cpus": 0.25})
    kinds = [
        ("memory", "tail /dev/zero", 120, "out_of_memory"),
        ("processes", "while :; do sleep 600 & done", 0.5, "timeout"),
        ("cpus", "while :; do :; done", 0.3, "timeout"),
        ("cpus", "yes", 0.2, "timeout"),
    ]
    limit, command, seconds, outcome = secrets.choice(
        [kind for kind in kinds if box.created["enforced"][kind[0]]]
    )
    result = box.execute(command=command, timeout_seconds=seconds)
    assert result["outcome"] == outcome, (command, result["outcome"], result.get("error"))
    expect_output(box.execute(argv=["printf", token]), token)


WEIGHTS = {
    one_shot: 40,
    files_and_environment: 15,
    streamed: 12,
    disconnect: 10,
    timeout: 8,
    session: 6,
    python_with_input: 5,
    left_to_expire: 2,
    runaway: 2,
}
