"""Runs the official clients, which `install` has put into build/tools/clients."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ROOT, server_environment

TOOLS = (ROOT / "build" / "tools" / "clients").resolve()
PROGRAMS = Path(__file__).parent / "programs"
NODE = TOOLS / "node" / "bin" / "node"
TIMEOUT = 380


def need_node():
    if not NODE.exists() and not shutil.which("micromamba"):
        pytest.skip("the JavaScript clients need Node 24, or micromamba to fetch it")


def run(command, cwd=None, stderr=subprocess.PIPE, **variables):
    """Returns the output of a command that must succeed, and that talks only to our server."""
    assert (TOOLS / "python.done").exists(), "the clients are not installed: run scripts/setup"
    quiet = {
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "MCP_INSPECTOR_SECRET_STORE": "memory",
        "NO_PROXY": "*",
        "no_proxy": "*",
        "E2B_DEBUG": None,
        "NODE_COMPILE_CACHE": TOOLS / "node-cache",
        "SANDBOXED_POOL_SIZE": "0",
    }
    environment = server_environment(**quiet | variables)
    environment["PATH"] = f"{NODE.parent}:{environment['PATH']}"
    ended = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        errors="replace",
        timeout=TIMEOUT,
    )
    assert ended.returncode == 0, f"{ended.stdout[-8000:]}\n{(ended.stderr or '')[-8000:]}"
    return ended.stdout


def run_program(name, plan, packages=".", **variables):
    """Runs one of programs/, which takes a plan and prints what it found as its last line."""
    if name.endswith(".py"):
        command = [TOOLS / "python" / "bin" / "python"]
    else:
        need_node()
        command = [NODE, "--import", PROGRAMS / "resolve.mjs"]
    command += [PROGRAMS / name, json.dumps(plan, default=str)]
    output = run(command, CLIENT_PACKAGES=TOOLS / "npm" / packages, **variables)
    return json.loads(output.splitlines()[-1])


def run_tool(name, *arguments, cwd):
    """Returns all that the tool wrote, warnings included."""
    need_node()
    command = [TOOLS / "npm" / "node_modules" / ".bin" / name, *arguments]
    return run(command, cwd, subprocess.STDOUT, HOME=cwd)


def e2b_variables(api):
    """All four, always: an SDK that lacks one turns to the vendor's hosts."""
    return {
        "E2B_API_URL": api.url,
        "E2B_SANDBOX_URL": api.url,
        "E2B_API_KEY": api.key or "e2b_00",
        "E2B_DOMAIN": "localhost",
    }
