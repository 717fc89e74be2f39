import contextlib
import platform

import pytest

from guest.wire import Guest


@pytest.fixture(scope="session")
def program(build_dir):
    """The guest, and in a sanitized build its twin that the sanitizers watch."""
    hosted = build_dir / "tests" / "guest_hosted"
    native = "arm64" if platform.machine() == "aarch64" else "amd64"
    return hosted if hosted.exists() else build_dir / "guest" / native


@pytest.fixture
def start_guest(program, tmp_path):
    with contextlib.ExitStack() as started:

        def start(*options, command=(program,)):
            guest = Guest(command, tmp_path, *options)
            started.callback(guest.stop)
            return guest

        yield start


@pytest.fixture
def guest(start_guest):
    return start_guest()


@pytest.fixture
def link(guest):
    return guest.link()
