import contextlib
import os
import subprocess
import tempfile

import pytest

from harness import PATIENCE, wait_until
from sdk.support import client_environment


class Cli:
    """The program, as a client of the tests' own server."""

    def __init__(self, binary, environment, directory, cleanups):
        self.binary, self.cleanups = binary, cleanups
        self.options = {"env": environment, "cwd": directory}

    def __call__(self, *words, status=0, input=b""):
        ran = subprocess.run(
            [self.binary, *words], input=input, capture_output=True, **self.options
        )
        assert ran.returncode == status, ran
        return ran

    def output(self, *words, **options):
        return self(*words, **options).stdout.decode()

    def complaint(self, *words, status=1, **options):
        return self(*words, status=status, **options).stderr.decode()

    def start(self, *words, **options):
        # A shell that starts the tests in the background leaves SIGINT ignored.
        command = ["env", "--default-signal=INT", self.binary, *words]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, **(pipes | self.options | options))
        self.cleanups.enter_context(process)
        self.cleanups.callback(process.kill)
        return process


@pytest.fixture
def cli(binary, url, api_key, tmp_path):
    path = f"{binary.parent}:{os.environ['PATH']}"
    with contextlib.ExitStack() as cleanups:
        yield Cli(binary, client_environment(url, api_key, PATH=path), tmp_path, cleanups)


class Terminal:
    """A tmux of its own, with one pane."""

    def __init__(self, socket, options):
        self.command, self.options = ["tmux", "-u", "-f", os.devnull, "-S", socket], options

    def tmux(self, *words):
        command = [*self.command, *words]
        return subprocess.check_output(command, text=True, timeout=PATIENCE, **self.options)

    def open(self, *command):
        self.tmux("new-session", "-d", "-x", "100", "-y", "30", "env", "--default-signal", *command)

    def type(self, text, key="Enter"):
        self.tmux("send-keys", "-l", text, ";", "send-keys", key)

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def wait_for(self, text):
        try:
            wait_until(lambda: text in self.screen(), repr(text))
        except AssertionError:
            print(self.screen())
            raise


@pytest.fixture
def terminal(cli):
    with tempfile.TemporaryDirectory() as short:
        options = cli.options | {"env": cli.options["env"] | {"HOME": short, "PS1": "host> "}}
        terminal = Terminal(f"{short}/tmux", options)
        yield terminal
        terminal.tmux("kill-server")
