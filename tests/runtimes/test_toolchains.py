"""Runtimes from the configuration, and toolchains from wherever people keep them."""

import shutil
import subprocess
import sys

import pytest

from harness import ROOT, server_environment
from runtimes.warm import warm_sandbox

SYSTEM_PATH = "/usr/bin:/bin"
SECRET = "the-owner's-token"


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def tool(prefix, name):
    """A program that needs its prefix: it prints the version kept in lib/."""
    write(prefix / "lib" / name, prefix.name)
    script = '#!/bin/sh\nown=$(readlink -f "$0")\ncat "${own%/bin/*}/lib/${own##*/}"\n'
    return write(prefix / "bin" / name, script, 0o755)


def test_a_language_by_configuration_alone(start_server, tmp_path):
    write(tmp_path / "data" / "word", "mounted")
    perl = {
        "aliases": ["pl"],
        "file": "main.pl",
        "compile": "perl -c {file}",
        "run": ["perl", "{file}"],
        "env": {"OWN": "own"},
        "mounts": [f"{tmp_path}/data:/data"],
    }
    config = {"runtimes": {"perl": perl, "all": {"env": {"EVERY": "every"}}}}
    box = start_server(config=config).api.create("PL")
    assert (
        box.output(code='print "$ENV{OWN} $ENV{EVERY} ", `cat /data/word`') == "own every mounted"
    )
    assert box.sh("echo $OWN", env={"OWN": "the call's"}) == "the call's\n"
    assert box.execute(code="print (")["outcome"] == "compile_error"
    assert "Read-only" in box.execute(command="touch /data/new")["stderr"]


def test_a_missing_toolchain_says_what_to_install(start_server):
    absent = {"file": "a", "run": ["no-such-compiler"], "install": "apt install that"}
    api = start_server(config={"runtimes": {"absent": absent}}).api
    refusals = [
        api.post("/api/v1/sandboxes", {"language": "absent"}),
        api.create("bash").try_execute(code="1", language="absent"),
    ]
    for refusal in refusals:
        error = refusal.expect(400, "unsupported_language")["error"]
        assert "no-such-compiler" in error and "apt install that" in error
    listed = api.get("/api/v1/runtimes").json["runtimes"]
    assert [runtime["available"] for runtime in listed if runtime["name"] == "absent"] == [False]


@pytest.mark.parametrize(
    ("runtime", "complaint"),
    [
        ("imgae: x", 'line 3: unknown runtime key "imgae"; did you mean "image"?'),
        ("virtualenv: /no/such", "python3 -m venv /no/such"),
        ("mounts: [/no/such]", '"/no/such" is not an absolute path that exists'),
    ],
)
def test_a_mistake_stops_the_server(binary, tmp_path, runtime, complaint):
    config = write(tmp_path / "config.yaml", f"runtimes:\n  python:\n    {runtime}\n")
    command = [binary, "server", "-p", "0", "--config", config]
    ended = subprocess.run(
        command, env=server_environment(), capture_output=True, text=True, timeout=120
    )
    assert ended.returncode != 0 and complaint in ended.stderr.replace('\\"', '"'), ended.stderr


def test_toolchains_under_a_home_come_without_it(start_server, tmp_path):
    home = tmp_path / "ada"
    for version in ("1.0-x", "stable-x"):
        tool(home / ".rustup/toolchains" / version, "by-rustup")
    write(home / ".rustup/settings.toml", 'version = "12"\ndefault_toolchain = "1.0-x"\n')
    for version in ("3.9.1", "3.10.1"):
        tool(home / ".pyenv/versions" / version, "by-pyenv")
    write(home / ".pyenv/shims/by-pyenv", "#!/bin/sh\necho shim", 0o755)
    for version in ("v2.1.0", "v20.1.0"):
        tool(home / ".nvm/versions/node" / version, "by-nvm")
    write(home / ".nvm/alias/default", "2\n")
    tool(home / "miniforge3", "by-conda")
    write(home / "bin/lone", "#!/bin/sh\nprintf lone", 0o755)
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/linked").symlink_to(tool(home / ".local/share/kit/7", "linked"))
    tool(home / "miniforge3", "bash")

    secrets = [".netrc", "lib/key", ".local/share/keys", ".cargo/credentials.toml"]
    secrets += [
        "miniforge3/.condarc",
        "miniforge3/conda-meta/a",
        ".nvm/versions/node/v2.1.0/etc/npmrc",
    ]
    for secret in secrets:
        write(home / secret, SECRET)

    wanted = {
        "by-rustup": "1.0-x",
        "by-pyenv": "3.10.1",
        "by-nvm": "v2.1.0",
        "by-conda": "miniforge3",
        "lone": "lone",
        "linked": "7",
    }
    env = dict.fromkeys(["RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "XDG_CACHE_HOME"])
    path = f"{home}/.pyenv/shims:{home}/bin:{home}/.local/bin:{SYSTEM_PATH}"
    api = start_server(
        config={"runtimes": {name: {"file": "a", "run": [name]} for name in wanted}},
        env=env | {"HOME": home, "PATH": path},
    ).api

    box = api.create("bash")
    assert {name: box.output(code="x", language=name) for name in wanted} == wanted
    assert box.output(code="echo the system comes first") == "the system comes first\n"
    visible = box.sh(f"find {home} -type f -exec cat {{}} +")
    assert "miniforge3" in visible and SECRET not in visible
    assert "Read-only" in box.execute(command=f"touch {home}/miniforge3/lib/new")["stderr"]


def test_a_virtualenv(start_server, tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")) / "only_here.py", "n = 1")
    write(venv / "pip.conf", SECRET)
    api = start_server(config={"runtimes": {"data": {"like": "python", "virtualenv": venv}}}).api

    box, code = api.create("data"), "import only_here, sys; print(sys.prefix)"
    for call in (
        {"code": code},
        {"code": code, "session": "s"},
        {"command": f"python -c '{code}'"},
    ):
        assert box.output(**call) == f"{venv}\n"
    assert not box.execute(command=f"cat {venv}/pip.conf")["success"]
    assert "ModuleNotFoundError" in box.execute(code=code, language="python")["stderr"]


@pytest.mark.slow
@pytest.mark.parametrize("age", ["old", "new"])
def test_drivers_in_other_versions(start_server, age):
    prefix = (ROOT / "build/tools" / f"{age}-interpreters").resolve()
    if not prefix.exists() and not shutil.which("micromamba"):
        pytest.skip("`scripts/setup toolchains` needs micromamba to install these interpreters")
    other = {"search_paths": {"PATH": prefix / "bin"}}
    runtimes = {
        "python": other | {"programs": [prefix / "bin/python3"], "preload": ["fractions"]},
        "node": other | {"programs": [prefix / "bin/node"]},
    }
    config = {"runtimes": runtimes, "pool": {"size": 1, "runtimes": ["python"]}}
    # Rlimits are the harder case, since they count the memory that is only reserved.
    api = start_server(config=config | {"local": {"cgroups": False}}).api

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
