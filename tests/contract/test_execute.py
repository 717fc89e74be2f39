"""Execute: its input, its output, and each way in which a call ends."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_until

MARKER = re.compile(r"\n\[\.\.\. (\d+) bytes truncated \.\.\.\]\n")


def is_running(box, pid):
    return box.execute(command=f"kill -0 {int(pid)}")["success"]


def test_a_result_has_its_measures(box):
    code = "import time\nb = b'x' * (50 << 20)\nwhile time.process_time() < 0.1: pass"
    result = box.execute(code=code)
    assert (result["success"], result["outcome"], result["exit_code"]) == (True, "exited", 0)
    assert result["duration_ms"] >= 50 and result["cpu_ms"] >= 50
    assert result["peak_memory_bytes"] >= 50 << 20
    assert not result["truncated"] and not {"error", "signal", "displays"} & result.keys()


@pytest.mark.parametrize(
    ("fields", "outcome", "exit_code", "says"),
    [
        ({"command": "exit 255"}, "exited", 255, "exited with code 255"),
        ({"command": "exit 124"}, "exited", 124, "exited with code 124"),
        ({"command": "exit 137"}, "exited", 137, "exited with code 137"),
        ({"command": "kill -KILL $$"}, "signaled", 137, "killed by SIGKILL"),
        ({"command": "kill -SEGV $$"}, "signaled", 139, "killed by SIGSEGV"),
        ({"command": "--version"}, "exited", 127, "not found"),
        ({"argv": ["./plain"], "files": {"plain": "true"}}, "exited", 126, "not executable"),
        ({"argv": ["sleep", "600"], "timeout_seconds": 0.05}, "timeout", 124, "of 0.05 s"),
    ],
    ids=str,
)
def test_each_failure_is_told_in_a_sentence(box, fields, outcome, exit_code, says):
    result = box.execute(**fields)
    assert (result["outcome"], result["exit_code"]) == (outcome, exit_code)
    assert not result["success"] and says in result["error"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"command": None}, "exactly one"),
        ({"argv": ["true"]}, "exactly one"),
        ({"command": None, "argv": [""]}, "argv"),
        ({"command": None, "argv": ["true"], "session": "s"}, "argv"),
        ({"stdin": "a", "stdin_path": "b"}, "stdin"),
        ({"stdin": "not base64!", "encoding": "base64"}, "base64"),
        ({"encoding": "latin-1"}, "encoding"),
        ({"timeout_seconds": 0}, "timeout_seconds"),
        ({"compile_timeout_seconds": -1}, "compile_timeout_seconds"),
        ({"max_output_bytes": (16 << 20) + 1}, "max_output_bytes"),
        ({"cwd": "no/such/place"}, "no/such/place"),
        ({"cwd": ""}, "cwd"),
        ({"session": "s" * 129}, "session"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_call_is_refused_even_as_a_stream(box, fields, named):
    for stream in (False, True):
        reply = box.try_execute(**{"command": "true", "stream": stream} | fields)
        assert named in reply.expect(400, "invalid_request")["error"]


def test_input_arrives_exactly(box):
    every_byte = base64.b64encode(bytes(range(256)) * 1200).decode()
    assert box.output(argv=["cat"], stdin=every_byte, encoding="base64") == every_byte
    assert box.output(argv=["cat"], stdin="a\0é") == "a\0é"
    assert box.output(argv=["cat"], stdin_path="in/put", files={"in/put": "x\n"}) == "x\n"
    assert box.output(argv=["true"], stdin="unread " * 100_000) == ""


def test_arguments_are_passed_as_they_are(box):
    words = ["", "a b", "$HOME", "*", "'\"", "\n", "é"]
    assert box.output(argv=["printf", "%s|", *words]) == "".join(f"{word}|" for word in words)
    assert box.output(argv=["pwd"], cwd="/tmp") == "/tmp\n"
    assert box.output(code="", files={"d/e": ""}, cwd="d") == ""


def test_a_command_may_be_longer_than_an_argument(box):
    for size in (128 * 1024 - 1, 128 * 1024):
        assert box.sh("cat; echo ok #".ljust(size, "x"), stdin="in ") == "in ok\n"


def test_output_is_cut_only_past_the_cap(box):
    def written(size, **fields):
        return box.execute(command=f"seq 1000000 | head -c {size}", **fields)

    whole = written(1000, max_output_bytes=1000)
    assert not whole["truncated"] and len(whole["stdout"]) == 1000

    cut = written(1001, max_output_bytes=1000)
    head, dropped, tail = MARKER.split(cut["stdout"])
    assert (cut["truncated"], cut["stdout_bytes"], dropped) == (True, 1001, "1")
    assert (head, tail[:-1]) == (whole["stdout"][:500], whole["stdout"][501:])
    assert cut["output"] == cut["stdout"]

    assert not written(1 << 20)["truncated"] and written((1 << 20) + 1)["truncated"]
    assert not written((1 << 20) + 1, max_output_bytes=16 << 20)["truncated"]


def test_each_stream_has_its_own_cap(box):
    result = box.execute(command="printf 12345678; printf abcdefgh >&2", max_output_bytes=8)
    assert (result["stdout"], result["stderr"]) == ("12345678", "abcdefgh")
    assert not result["truncated"] and sorted(result["output"]) == list("12345678abcdefgh")


def test_a_cut_never_splits_a_character(box):
    for cap in (100, 101, 102, 105):
        result = box.execute(argv=["cat"], stdin="€😀" * 30_000, max_output_bytes=cap)
        head, dropped, tail = MARKER.split(result["stdout"])
        assert set(head + tail) == {"€", "😀"}
        assert len((head + tail).encode()) + int(dropped) == result["stdout_bytes"] == 210_000


def test_a_stream_is_uncapped_and_in_whole_characters(box):
    text = "€😀a" * 200_000
    with box.stream(command=r"cat; printf 'x\342\202' >&2; exit 2", stdin=text) as events:
        *pieces, last = events
    said = {"stdout": "", "stderr": ""}
    for name, data in pieces:
        said[name] += data["text"]
    assert said == {"stdout": text, "stderr": "x\ufffd"}
    assert (last.name, last.data["exit_code"]) == ("result", 2)
    assert (last.data["stdout_bytes"], last.data["truncated"]) == (1_600_000, False)


def test_a_client_that_leaves_cancels_its_call_and_no_other(box):
    bystander = box.sh("sleep 600 >/dev/null 2>&1 & echo $!")
    with box.stream(command="setsid sleep 600 & echo $!; wait", timeout_seconds=600) as events:
        streamed = next(events).data["text"]

    link = box.api.connect()
    body = f'{{"sandbox_id": "{box.id}", "command": "echo $$ > p; mv p pid; exec sleep 600"'
    link.request("POST", "/api/v1/execute", body + ', "timeout_seconds": 600}', box.api.headers)
    buffered = wait_until(lambda: box.execute(command="cat pid")["stdout"], "the call's start")
    link.close()

    wait_until(lambda: not is_running(box, streamed) and not is_running(box, buffered))
    assert is_running(box, bystander)


@pytest.mark.race
def test_calls_at_once_get_their_own_results(box):
    def echo(number):
        result = box.execute(command=f"cat; echo $N >&2; exit {number}", **fields(number))
        return result["stdout"], result["stderr"], result["exit_code"]

    def fields(number):
        return {"stdin": f"{number}," * 5000, "env": {"N": str(number)}}

    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(echo, range(24)))
    assert results == [(f"{n}," * 5000, f"{n}\n", n) for n in range(24)]
