import sys

import pytest

from harness import ROOT
from package.support import check_first_example, run
from sdk.support import private_environment


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_clone_builds_and_its_python_sdk_installs(binary, build_dir, tmp_path):
    clone, site = tmp_path / "clone", tmp_path / "site"
    run("git", "clone", "--quiet", "--depth=1", f"file://{ROOT}", clone)

    # Unoptimised, and with the guests that are already built, to save minutes.
    cheaply = f"CMAKE_FLAGS=-DCMAKE_BUILD_TYPE=None -DSANDBOXED_GUEST_DIR={build_dir}/guest"
    environment = private_environment(None, MAKEFLAGS=None, CCACHE_BASEDIR=clone)
    run("make", "-C", clone, "build", cheaply, env=environment)
    program, version = clone / "build/bin/sandboxed", run(binary, "version")
    check_first_example(program, version, tmp_path)

    offline = ["--no-index", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, clone / "sdk/python")
    assert (site / "sandboxed/py.typed").exists()
    assert (site / f"sandboxed-{version.split()[1]}.dist-info").exists()
    environment = private_environment(program, PYTHONPATH=site)
    printed = run(sys.executable, clone / "examples/hello/python/hello.py", env=environment)
    assert printed.startswith("Hello, World!\n")
