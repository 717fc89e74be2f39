"""The local backend on cgroup v2: checks.py BINARY [CHECK...]

It changes the whole machine's cgroups and sysctls, so it runs only inside `tests/vm/run`. Emulation
is slow, which is why it does without pytest and keeps Python out of the sandboxes.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Server, server_environment, wait_until
from local import host
from local.host import Footprint

JOB = host.CGROUPS / "job"
BINARY = "/run/sandboxed"
UID = 1000
RUNTIME_DIRECTORY = Path(f"/run/user/{UID}")
LIMITS = {"memory_mb": 64, "processes": 12, "cpus": 0.5}


def make_cgroup(name, owner=0):
    path = JOB / name
    path.mkdir()
    for each in [path, *path.glob("cgroup.*")]:
        os.chown(each, owner, owner)
    return path


def inside(cgroup):
    return ["sh", "-c", f'echo 0 > {cgroup}/cgroup.procs && exec "$@"', "-"]


def subgroups(cgroup):
    return [path.name for path in cgroup.iterdir() if path.is_dir()]


def start(prefix):
    environment = {"HOME": "/nonexistent", "PATH": "/usr/bin"}
    environment["XDG_RUNTIME_DIR"] = RUNTIME_DIRECTORY
    directory = Path(tempfile.mkdtemp())
    directory.chmod(0o755)
    return Server(BINARY, directory, env=environment, prefix=prefix)


def create(server):
    box, guest = host.new_guest(server, lambda: server.api.create("bash", limits=LIMITS))
    assert all(box.created["enforced"].values()), box.created
    [cgroup] = host.cgroups_of(guest)
    return box, cgroup


def check_limits(box):
    script = "cd /sys/fs/cgroup; for f in {memory,memory.swap,pids,cpu}.max; do echo $(<$f); done"
    assert box.sh(script).splitlines() == [str(64 << 20), "0", "12", "50000 100000"]
    assert "Read-only" in box.execute(command="echo max > /sys/fs/cgroup/pids.max")["stderr"]

    result = box.execute(command="dd if=/dev/zero of=/dev/null bs=65M count=1")
    assert result["outcome"] == "out_of_memory", result
    box.sh("dd if=/dev/zero of=/dev/null bs=48M count=1")

    result = box.execute(argv=["sh", "-c", "for n in $(seq 13); do sleep 1000 & done"])
    assert "12 processes" in result["error"], result


def check_root():
    """Alone in a cgroup, as a service is."""
    home = make_cgroup("service")
    server = start(inside(home))
    box, cgroup = create(server)
    assert cgroup.parent.parent == home
    check_limits(box)

    footprint = Footprint(*host.guests(server))
    box.destroy()
    footprint.await_gone()

    create(server)
    os.kill(host.janitor(server), 9)
    host.await_restart(server)
    create(server)
    server.stop()
    assert subgroups(home) == []


def check_rootless():
    """In a delegated cgroup that holds another process, and then another server."""
    home = make_cgroup("delegated", UID)
    prefix = [*inside(home), *host.as_user(UID)]
    bystander = subprocess.Popen([*prefix, "sleep", "1000"])
    wait_until((home / "cgroup.procs").read_text, "the bystander to join")
    first = start(["prlimit", "--rtprio=95", "--nice=39", *prefix])  # As for the group "audio".
    box, _ = create(first)
    assert box.sh("ulimit -Hr; ulimit -He").split() == ["0", "0"]
    check_limits(box)

    second = start([*inside(home / "sandboxed.host"), *host.as_user(UID)])
    survivor, cgroup = create(second)
    assert cgroup.parent.parent == home
    footprint = Footprint.of_server(first)
    first.kill()
    footprint.await_gone()
    assert survivor.sh("cat /sys/fs/cgroup/pids.max") == "12\n"

    second.stop()
    assert subgroups(home) == []
    assert (home / "cgroup.procs").read_text().split() == [str(bystander.pid)]
    bystander.kill()


@contextlib.contextmanager
def user_manager():
    """The real systemd for one user, with its bus, in a delegated cgroup."""
    home = make_cgroup("manager", UID)
    os.makedirs("/run/systemd/system")
    RUNTIME_DIRECTORY.mkdir(0o700, parents=True)
    os.chown(RUNTIME_DIRECTORY, UID, UID)
    with open("/etc/passwd", "a") as passwd:
        print(f"tester:x:{UID}:{UID}::{RUNTIME_DIRECTORY}:/bin/sh", file=passwd)

    manager = subprocess.Popen(
        [
            *inside(home),
            *host.as_user(UID),
            "/lib/systemd/systemd",
            "--user",
            "--unit=dbus.service",
        ],
        env={"XDG_RUNTIME_DIR": RUNTIME_DIRECTORY, "HOME": RUNTIME_DIRECTORY, "PATH": "/usr/bin"},
    )
    ask = [*host.as_user(UID), "busctl", "--user", "status", "org.freedesktop.systemd1"]
    quietly = {"capture_output": True, "env": {"XDG_RUNTIME_DIR": RUNTIME_DIRECTORY}}
    wait_until(lambda: subprocess.run(ask, **quietly).returncode == 0, "systemd")
    yield home
    manager.kill()
    shutil.rmtree("/run/systemd/system")


def check_systemd_scope():
    """In a cgroup that is not the user's to change."""
    with user_manager() as home:
        terminal = make_cgroup("manager/terminal")
        server = start([*inside(terminal), *host.as_user(UID)])
        box, cgroup = create(server)
        scope = cgroup.parent.parent
        assert scope.suffix == ".scope" and scope.is_relative_to(home), cgroup
        assert box.sh("cat /sys/fs/cgroup/memory.max") == f"{64 << 20}\n"

        server.kill()
        wait_until(lambda: not scope.exists(), "the scope to go")


def check_no_delegation():
    prefix = [*inside(make_cgroup("session")), *host.as_user(UID)]
    server = start(prefix)
    box = server.api.create("bash", limits=LIMITS)
    enforced = {name for name, holds in box.created["enforced"].items() if holds}
    assert enforced == {"processes", "disk", "network"}, enforced
    assert box.sh("ulimit -u; ulimit -d").split() == ["12", str(64 << 10)]
    server.stop()

    switch = Path("/proc/sys/kernel/unprivileged_userns_clone")
    switch.write_text("0")
    command = [*prefix, BINARY, "run", "-l", "bash", "-c", "echo ran"]
    done = subprocess.run(command, env=server_environment(HOME="/"), capture_output=True, text=True)
    switch.write_text("1")
    assert done.returncode == 125 and "unprivileged_userns_clone=1" in done.stderr, done


def main(binary, *names):
    assert Path("/proc/self/cgroup").read_text() == "0::/job\n", "this is not the test machine"
    shutil.copy(binary, BINARY)
    (make_cgroup("checks") / "cgroup.procs").write_text("0")
    (JOB / "cgroup.subtree_control").write_text("+cpu +memory +pids")

    for check in [check_root, check_rootless, check_no_delegation, check_systemd_scope]:
        if not names or check.__name__ in names:
            began = time.monotonic()
            check()
            print(f"{check.__name__} passed in {time.monotonic() - began:.0f} s")


main(*sys.argv[1:])
