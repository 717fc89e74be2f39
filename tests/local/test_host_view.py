"""What is taken from the host for sandboxes to see, however the host has arranged it."""

import tempfile
from pathlib import Path

from runtimes.test_toolchains import SYSTEM_PATH, tool, write


def test_toolchains_that_are_found_by_untidy_paths(start_server, tmp_path):
    for name in ["slash", "dot", "dots", "link"]:
        tool(tmp_path / name, f"by-{name}")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/by-link").symlink_to(f"{tmp_path}/links/../link/bin/by-link")
    entries = ["slash/bin/", "dot/bin/.", "dots/lib/../bin", "links"]
    path = ":".join([*(f"{tmp_path}/{entry}" for entry in entries), SYSTEM_PATH])
    programs = ["bash", "by-slash", "by-dot", "by-dots", "by-link"]

    server = start_server(config={"runtimes": {"bash": {"programs": programs}}}, env={"PATH": path})

    result = server.api.run("bash", command="; echo; ".join(programs[1:]))
    assert result["stdout"].split() == ["slash", "dot", "dots", "link"], result


def test_only_files_that_anyone_may_read_are_copied(needs_root, start_server):
    # Not in /tmp, where a sandbox's own would hide them all.
    with tempfile.TemporaryDirectory(dir="/run") as name:
        top = Path(name)
        write(top / "open/public", "")
        write(top / "open/private", "", 0o640)
        write(top / "closed/open/public", "")
        write(top / "listed/public", "")
        modes = {".": 0o755, "open": 0o755, "closed": 0o750, "closed/open": 0o755, "listed": 0o754}
        for directory, mode in modes.items():
            (top / directory).chmod(mode)
        patterns = [top / "open", top / "closed/open/public", top / "listed"]

        api = start_server(config={"runtimes": {"all": {"host_files": patterns}}}).api

    assert api.run("bash", command=f"find {top} -type f")["stdout"] == f"{top}/open/public\n"
