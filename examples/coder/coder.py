"""A coding agent: uploads a repository, installs its packages, starts its server and tests it.

pip install ./sdk/python && python examples/coder/coder.py

By default the sandbox may reach any public host. To keep it to a company's mirror:
--allow mirror.example --env PIP_INDEX_URL=... --env npm_config_registry=...
"""

import argparse
import io
import sys
import tarfile
from pathlib import Path

from sandboxed import Sandbox


def pack(directory: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(directory, arcname=".")
    return packed.getvalue()


def run(sandbox: Sandbox, command: str) -> None:
    print("$", command)
    result = sandbox.run(command, cwd="project", timeout_seconds=200)
    print(result.output, end="")
    if not result.success:
        sys.exit(result.error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allow", action="append", metavar="HOST[:PORT]")
    parser.add_argument("--env", action="append", metavar="NAME=VALUE", default=[])
    options = parser.parse_args()
    env = dict(variable.split("=", 1) for variable in options.env)

    with Sandbox.create("python", name="coder", allow=options.allow or ["*"], env=env) as sandbox:
        sandbox.upload_archive("project", pack(Path(__file__).with_name("project")))
        run(sandbox, "pip install -r requirements.txt")
        run(sandbox, "npm install")

        server = sandbox.start("python server.py", cwd="project")
        if not any("listening" in chunk.text for chunk in server.output()):
            sys.exit(f"The server did not start:\n{server.wait().output}")
        run(sandbox, "npm test")
        server.signal("SIGTERM")
        print("The server ended by", server.wait().signal)


if __name__ == "__main__":
    main()
