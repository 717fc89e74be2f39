"""Requests as people and models type them, and what bad ones are told."""

import base64
import json

import pytest

from harness import Sandbox

EXECUTE = "/api/v1/execute"
MIB = 1 << 20


@pytest.fixture(scope="module")
def box(module_api):
    return module_api.create("bash")


def send(box, text, **options):
    body = text if isinstance(text, bytes) else text.encode()
    return box.api.post(EXECUTE, body.replace(b"$ID", box.id.encode()), **options)


def test_untidy_json_gives_the_same_result(box):
    clean = '{"sandbox_id": "$ID", "argv": ["printf", "%s", "a,]\\tb\\n,}"]}'
    for text in [
        clean,
        "\ufeff" + clean,
        f"\r\n  {clean}\r\n\r\n",
        clean.replace('"]}', '",\n],\r\n}'),
        clean.replace("\\t", "\t").replace("\\n", "\n"),
        clean.replace("{", '{"code": null, "env": null, "stream": null, "cwd": null,', 1),
        clean.replace("{", '{"timeout_seconds": " 90.5 ", "stream": "False",', 1),
        clean.replace("{", '{"max_output_bytes": 1e4, "stream": 0,', 1),
    ]:
        assert send(box, text).expect(200)["stdout"] == "a,]\tb\n,}", text


def test_an_escaped_quote_or_backslash_does_not_end_a_string(box):
    text = r'{"sandbox_id": "$ID", "argv": ["printf", "%s|", "\",]", "\\", ",}",],}'
    assert send(box, text).expect(200)["stdout"] == '",]|\\|,}|'


def test_any_content_type_and_a_chunked_body(box):
    body = json.dumps({"sandbox_id": box.id, "command": "echo ok"}).encode()
    for kind in ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data"]:
        assert send(box, body, headers={"Content-Type": kind}).expect(200)["stdout"] == "ok\n"
    pieces = (body[at : at + 3] for at in range(0, len(body), 3))
    assert box.api.post(EXECUTE, pieces).expect(200)["stdout"] == "ok\n"


def test_numbers_and_booleans_become_text_where_text_is_meant(box):
    env = {"COUNT": 3, "RATE": 0.1, "DEBUG": True, "UNSET": None}
    assert box.sh('echo "$COUNT $RATE $DEBUG ${UNSET-no}"', env=env) == "3 0.1 true no\n"
    assert box.output(argv=["echo", 5]) == "5\n"


def test_a_bad_field_is_named(box):
    for fields, words in [
        ({"timeout": 5}, 'did you mean "timeout_seconds"'),
        ({"Stream": True}, 'did you mean "stream"'),
        ({"zzzzzz": 1}, "the fields are: sandbox_id, "),
        ({"timeout_seconds": "soon"}, '"timeout_seconds" must be a number'),
        ({"timeout_seconds": "nan"}, '"timeout_seconds" must be a number'),
        ({"timeout_seconds": True}, '"timeout_seconds" must be a number'),
        ({"stream": "maybe"}, '"stream" must be true or false'),
        ({"env": ["A=1"]}, '"env" must be an object'),
        ({"env": {"A": {}}}, '"A" in "env"'),
        ({"cwd": "a\0b"}, '"cwd" must be a string without NUL'),
        ({"command": None, "argv": "ls -l"}, '"argv" must be a list'),
        ({"command": None, "argv": ["a\0b"]}, '"argv" must be a list of strings without NUL'),
        ({"command": 7}, '"command" must be a string'),
        ({"sandbox_id": None}, '"sandbox_id" is required'),
    ]:
        reply = box.try_execute(**{"command": "true"} | fields).expect(400, "invalid_request")
        assert words in reply["error"], fields


def test_a_bad_nested_field_is_named_with_its_path(api):
    for fields, words in [
        ({"limits": {"memory": 128}}, 'did you mean "limits.memory_mb"'),
        ({"limits": 128}, '"limits" must be an object'),
        ({"network": "all"}, '"network" must be "none" or'),
        ({"network": {"allow": "example.test"}}, '"network.allow" must be a list'),
        ({"language": None}, '"language" is required'),
    ]:
        for route in ["/api/v1/sandboxes", "/api/v1/run"]:
            reply = api.post(route, {"language": "bash"} | fields).expect(400, "invalid_request")
            assert words in reply["error"], fields


def test_malformed_json_is_located_in_the_text_as_sent(box):
    for text, words in [
        ('{"sandbox_id": "$ID",\n "code": @}', "line 2, column 10"),
        ('{"code": "é\n\tb\n", "é": @}', "line 3, column 9"),
        ('{"code": "a",,}', "line 1"),
        ("{,}", "line 1, column 2"),
        ('{"code": "a", "code": "b"}', "duplicate"),
        ('{"code": "a"} {}', "line 1"),
        (b'{"code": "\xff"}', "line 1"),
        ('{"code": "a"}'.encode("utf-16"), "UTF-8"),
        ("[]", "must be a JSON object"),
        ("", '"sandbox_id" is required'),
    ]:
        assert words in send(box, text).expect(400, "invalid_request")["error"], text


def test_json_may_nest_64_deep(box):
    def nested(depth):
        return send(box, '{"cwd": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}").expect(400)

    assert "64 deep" not in nested(64)["error"]
    assert "64 deep" in nested(65)["error"]
    assert "64 deep" in send(box, "[" * 50_000).expect(400)["error"]


def test_json_may_hold_100000_values(box):
    def holding(count):
        return send(box, '{"argv": [' + ",".join(["0"] * (count - 1)) + "]}")

    assert '"sandbox_id" is required' in holding(100_000).expect(400)["error"]
    holding(100_001).expect(413, "too_large")


@pytest.mark.slow
def test_a_body_may_hold_32_mib(box):
    body = json.dumps({"sandbox_id": box.id, "command": "echo ok"}).encode().ljust(32 * MIB)
    assert box.api.post(EXECUTE, body).expect(200)["stdout"] == "ok\n"
    box.api.post(EXECUTE, body + b" ").expect(413, "too_large")
    box.api.post(EXECUTE, iter([body, b" "])).expect(413, "too_large")


def test_a_query_is_checked_like_a_body(box):
    for query, words in [
        ("pth=a", 'did you mean "path"'),
        ("path=", '"path" is required'),
        ("path=a&recursive", '"recursive"'),
        ("path=a&path=b", "twice"),
        ("path=a%00b", "%00"),
        ("path=100%", "%25"),
    ]:
        reply = box.api.get(f"{box.route}/files?{query}").expect(400, "invalid_request")
        assert words in reply["error"], query
    assert "in the JSON body" in box.api.post(EXECUTE, {}, stream="true").expect(400)["error"]


def test_escapes_in_a_path_and_a_query(api):
    made = api.create("bash", name="a/b ?%+é")
    by_name = Sandbox(api, "a%2Fb%20%3F%25+%C3%A9", {})
    assert api.get(by_name.route + "/").expect(200)["sandbox_id"] == made.id
    api.put(f"{made.route}/files?path=a+b%2B%ff", b"x").expect(200)
    assert made.sh("cat $'a b+\\xff'") == "x"


def test_a_wrong_route_or_method_points_to_the_right_one(api):
    for typed, meant in [
        ("exec", "execute"),
        ("sandboxes/demo/execute", "execute"),
        ("sandboxes/demo/entrys", "sandboxes/{id}/entries"),
        ("sandboxes/demo/files/data.csv", "sandboxes/{id}/files"),
    ]:
        reply = api.post(f"/api/v1/{typed}", {}).expect(404, "not_found")
        assert f"/api/v1/{meant}?" in reply["error"]
    reply = api.get(EXECUTE)
    reply.expect(405, "invalid_request")
    assert reply.headers["Allow"] == "POST"


def test_a_terminal_is_a_size_or_a_boolean(box):
    route = f"{box.route}/processes"
    for given, has_one in [
        ({}, True),
        (True, True),
        ("true", True),
        ("false", False),
        (None, False),
    ]:
        pid = box.api.post(route, {"command": "true", "terminal": given}).expect(201)["pid"]
        assert box.api.get(f"{route}/{pid}").expect(200)["terminal"] == has_one, given
    reply = box.api.post(route, {"command": "true", "terminal": "80x24"}).expect(400)
    assert '"terminal" must be an object' in reply["error"]


def test_a_file_can_be_given_a_mode(box):
    def put(mode):
        return box.api.put(f"{box.route}/files", "#!/bin/sh\necho ran", path="tool", mode=mode)

    assert put("755").expect(200)["mode"] == "0755"
    assert box.sh("./tool") == "ran\n"
    for mode in ["4755", "rwx", "9", "0"]:
        put(mode).expect(400, "invalid_request")


def test_every_byte_survives_a_stream(box):
    content = bytes(range(256)) + 'é"\\\n'.encode()
    box.write("bytes", content)

    def pieces(**fields):
        with box.stream(command="cat bytes", **fields) as events:
            return [event.data["text"] for event in events if event.name == "stdout"]

    assert "".join(pieces()) == content.decode(errors="replace")
    assert b"".join(map(base64.b64decode, pieces(encoding="base64"))) == content


def test_the_server_describes_itself(api):
    health = api.get("/health").expect(200)
    assert health.keys() == {"status", "version", "backend", "timestamp"}
    assert health["status"] == "healthy"
    assert api.get("/ready").expect(200) == {"status": "ready"}
    runtimes = {each["name"]: each for each in api.get("/api/v1/runtimes").expect(200)["runtimes"]}
    assert "py" in runtimes["python"]["aliases"]
    assert runtimes["python"]["available"] and runtimes["python"]["sessions"]
    assert not runtimes["go"]["sessions"]
