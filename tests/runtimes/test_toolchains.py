"""Runtimes from the configuration, and toolchains from wherever people keep them."""

import subprocess
import sys

import pytest

from harness import server_environment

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
