import subprocess
from pathlib import Path

import pytest

from harness import ROOT

NAMES = sorted(source.stem for source in Path(__file__).parent.glob("*.c"))


@pytest.mark.parametrize("name", NAMES)
def test_unit(build_dir, name):
    program = build_dir / "tests" / f"unit_{name}"
    done = subprocess.run([program], cwd=ROOT, capture_output=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
