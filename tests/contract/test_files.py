"""Single files and directory listings."""

import random

import pytest

from harness import wait_until


@pytest.fixture(scope="module")
def box(module_api):
    return module_api.create("python", limits={"disk_mb": 16})


def entries(box, **query):
    return box.api.get(f"{box.route}/entries", **query).expect(200)["entries"]


def test_bytes_come_back_as_they_went_in(box):
    for size in (0, 1, 65535, 65536, 65537, 3_000_001):
        content = random.Random(size).randbytes(size)
        entry = box.api.put(f"{box.route}/files", content, path="a/b/c").expect(200)
        assert (entry["path"], entry["size"], entry["type"]) == ("/home/user/a/b/c", size, "file")
        reply = box.api.get(f"{box.route}/files", path="~/a/b/c")
        assert reply.body == content and reply.headers["Content-Length"] == str(size)

    box.write("/tmp/chunked", iter([b"one", b"two"]))
    assert box.sh("cat /tmp/chunked; rm -r a") == "onetwo"


def test_any_name_will_do(box):
    names = [" a b ", "-rf", "é€😀", "new\nline", "q?x=1&y#%41+", "$(id)'\"\\", "n" * 255]
    for name in names:
        box.write(f"odd/{name}", name.encode())
    assert sorted(entry["name"] for entry in entries(box, path="odd")) == sorted(names)
    assert [box.read(f"odd/{name}").decode() for name in names] == names


def test_a_write_keeps_the_mode_and_follows_a_link(box):
    box.sh("echo old > script; chmod 750 script; ln -s script alias")
    box.write("alias", b"#!/bin/sh\necho new\n")
    assert box.sh("./script; stat -c %a script; readlink alias") == "new\n750\nscript\n"


def test_permissions_hold(box):
    files = f"{box.route}/files"
    box.sh("mkdir shut; echo x > shut/f; echo x > locked; chmod 0 locked; chmod 500 shut")
    box.api.get(files, path="locked").expect(403, "permission_denied")
    box.api.put(files, b"y", path="locked").expect(403, "permission_denied")
    box.api.put(files, b"y", path="shut/new").expect(403, "permission_denied")
    box.api.delete(files, path="shut/f").expect(403, "permission_denied")
    box.api.put(files, b"y" * 1_000_000, path="/etc/passwd").expect(403, "permission_denied")


def test_what_is_no_file_is_refused_at_once(box):
    files = f"{box.route}/files"
    box.sh("mkfifo pipe; ln -s loop loop")
    assert "missing" in box.api.get(files, path="missing").expect(404, "not_found")["error"]
    box.api.delete(files, path="missing").expect(404, "not_found")
    box.api.get(f"{box.route}/entries", path="missing").expect(404, "not_found")
    box.api.get(files, path="/tmp").expect(400, "is_directory")
    box.api.put(files, b"x", path="/tmp").expect(400, "is_directory")
    for path in ["pipe", "loop", "/dev/zero", "", "x" * 256, "x/" * 2048]:
        assert box.api.get(files, path=path).status == 400, path


def test_an_upload_that_is_cut_short_leaves_the_old_file(box):
    box.write("cut/file", b"old")
    link = box.api.connect()
    headers = box.api.headers | {"Content-Length": "2000000"}
    link.request("PUT", f"{box.route}/files?path=cut/file", b"n" * 1_000_000, headers)
    assert box.read("cut/file") == b"old"
    link.close()
    wait_until(lambda: box.sh("ls -A cut") == "file\n", "no file but the old one")
    assert box.read("cut/file") == b"old"


def test_a_full_disk_leaves_the_old_file(box):
    assert box.created["enforced"]["disk"]
    box.write("big", b"old")
    box.api.put(f"{box.route}/files", bytes(17 << 20), path="big").expect(507, "disk_full")
    assert box.read("big") == b"old"


def test_entries_go_as_deep_as_asked_and_not_through_links(box):
    box.sh("mkdir -p t/d/e; printf abc > t/d/f; chmod 640 t/d/f; touch -d @86400 t/d/f")
    box.sh("ln -s /usr t/link; mkfifo t/pipe")

    assert [(e["name"], e["type"]) for e in entries(box, path="t/")] == [
        ("d", "directory"),
        ("link", "symlink"),
        ("pipe", "other"),
    ]
    deep = {entry["path"]: entry for entry in entries(box, path="t", depth=256)}
    assert list(deep) == [f"/home/user/t/{name}" for name in ["d", "d/e", "d/f", "link", "pipe"]]
    assert deep["/home/user/t/link"]["target"] == "/usr"

    (file,) = entries(box, path="t/d/f")
    assert file == deep["/home/user/t/d/f"]
    assert (file["size"], file["mode"]) == (3, "0640")
    assert file["modified_at"] == "1970-01-02T00:00:00.000Z"
    assert "/home" in [entry["path"] for entry in entries(box, path="/")]
    for depth in (0, 257):
        box.api.get(f"{box.route}/entries", depth=depth).expect(400, "invalid_request")


def test_removing_takes_a_tree_but_not_what_its_links_point_at(box):
    box.sh("mkdir -p gone/deep kept; touch kept/f; ln -s ../../kept gone/deep/link")
    box.api.delete(f"{box.route}/files", path="gone").expect(200)
    assert box.sh("test ! -e gone && ls kept") == "f\n"
