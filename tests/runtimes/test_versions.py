"""Drivers and commands in other toolchains than this machine's, since an image may have any."""

import shutil

import pytest

from harness import ROOT
from runtimes.warm import cached_sandbox, warm_sandbox

pytestmark = pytest.mark.slow
PATIENT = {"timeout_seconds": 200, "compile_timeout_seconds": 200}


def prefix_of(age):
    prefix = (ROOT / "build/tools" / f"{age}-interpreters").resolve()
    if not prefix.exists() and not shutil.which("micromamba"):
        pytest.skip("`scripts/setup toolchains` needs micromamba to install these interpreters")
    return prefix


def serve_with(start_server, age):
    prefix = prefix_of(age)
    other = {"search_paths": {"PATH": prefix / "bin"}}
    runtimes = {
        "python": other | {"programs": [prefix / "bin/python3"], "preload": ["fractions"]},
        "node": other | {"programs": [prefix / "bin/node"]},
    }
    config = {"runtimes": runtimes, "pool": {"size": 1, "runtimes": ["python"]}}
    # Rlimits are the harder case, since they count the memory that is only reserved.
    return start_server(config=config | {"local": {"cgroups": False}}).api, prefix


@pytest.mark.parametrize("age", ["old", "default", "new"])
def test_programs_and_sessions(start_server, age):
    api, prefix = serve_with(start_server, age)
    box = warm_sandbox(api, files={"own.mjs": "export default 1"})
    result = box.execute(code="import sys; print(sys.prefix, 'fractions' in sys.modules); 1 / 0")
    assert result["stdout"] == f"{prefix} True\n" and result["stderr"].count("File") == 1, result

    # Imports fail all the time inside other imports, whose modules are then only half there.
    fail = "import sys\nbefore = {*sys.modules}\ntry: import absent\nexcept ImportError: pass\n"
    assert box.output(code=fail + "print({*sys.modules} - before)", session="new") == "set()\n"

    imports = "import n from './own.mjs'; console.log(await n, require('os').EOL, process.execPath)"
    for session in (None, "node"):
        assert (
            box.output(code=imports, language="node", session=session)
            == f"1 \n {prefix}/bin/node\n"
        )

    for language, first, stuck, last in [
        ("python", "import asyncio\n!true\nn = await asyncio.sleep(0, 1)", "while True: pass", "n"),
        ("node", "const n = await 1", "for (;;);", "n"),
    ]:
        cell = {"language": language, "session": language}
        box.output(code=first, **cell)
        assert box.execute(code=stuck, timeout_seconds=0.2, **cell)["outcome"] == "timeout"
        assert box.execute(code=last, **cell)["displays"] == [{"text/plain": "1"}]
        assert box.execute(code="missing", **cell)["exception"]["traceback"].count("cell") == 1


def test_a_chart_and_a_table_in_the_default_images_python(start_server):
    api, _ = serve_with(start_server, "default")
    code = "import matplotlib.pyplot as p, pandas\np.plot([1, 2]); p.show()\npandas.DataFrame([1])"
    result = api.create().execute(code=code, session="main", **PATIENT)

    assert result["success"] and not result["stderr"], result
    chart, table = result["displays"]
    assert chart["image/png"].startswith("iVBOR") and "<table" in table["text/html"]


def test_the_default_images_java_with_its_cache(start_server):
    programs = prefix_of("default") / "bin"
    java = {"programs": [programs / "javac", programs / "java"], "search_paths": {"PATH": programs}}
    api = start_server(config={"runtimes": {"java": java}}).api
    box = cached_sandbox(api, "java", "SANDBOXED_JAVAC_CLASSES")

    code = "void main() { IO.println(List.of(Runtime.version().feature())); }"
    assert box.output(code=code, **PATIENT) == "[25]\n"
    wrong = box.execute(code="class {", **PATIENT)
    assert wrong["outcome"] == "compile_error" and wrong["stdout"] == "", wrong
