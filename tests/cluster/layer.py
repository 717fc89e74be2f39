"""Writes a root file system as a tar archive, from what this machine has already installed.

    layer.py OUT.tar PACKAGE...

That takes seconds, where bootstrapping the same Debian packages again takes minutes.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

UNWANTED = re.compile(
    r"/usr/share/(doc|info|locale|man|lintian|icons|javascript|unicode)/|/usr/include/(boost|node|c[+]+)/"
    r"|/dist-packages/(.*/tests|scipy|sympy|pythran)/|/jmods/|/src\.zip/|/lto1/|lto-dump"
    r"|/cc1plus/|/libpython.*\.a/|/lib[ahlt]w?a?san\.|^/(dev|home|proc|root|run|sys|tmp|var)/"
)
# Made by installation scripts, and so in no package's list.
GENERATED = ["/bin", "/lib", "/lib64", "/sbin", "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/fonts"]
GENERATED += ["/usr/lib/node_modules/npm"]  # It updates itself.
GENERATED += ["/usr/bin/git"]  # Its package would bring Perl along.
ACCOUNTS = {"passwd": "root:x:0:0::/root:/bin/bash\n", "group": "root:x:0:\n"}


def dpkg_query(*arguments: str) -> list[str]:
    return subprocess.check_output(["dpkg-query", *arguments], text=True).splitlines()


def with_dependencies(wanted: list[str]) -> set[str]:
    needs: dict[str, list[list[str]]] = {}
    provider: dict[str, str] = {}
    fields = "${db:Status-Status}\t${Package}\t${Provides}\t${Pre-Depends},${Depends}\n"
    for line in dpkg_query("--show", f"--showformat={fields}"):
        status, name, provides, depends = re.sub(r" \(.*?\)|:any| ", "", line).split("\t")
        if status == "installed":
            needs[name] = [choice.split("|") for choice in depends.split(",") if choice]
            provider |= dict.fromkeys(provides.split(","), name)
    provider |= {name: name for name in needs}

    if missing := [name for name in wanted if name not in provider]:
        sys.exit(f"install these first: {' '.join(missing)}")
    found: set[str] = set()
    queue = [provider[name] for name in wanted]
    while queue:
        if (name := queue.pop()) not in found:
            found.add(name)
            for choice in needs[name]:
                queue += [provider[option] for option in choice if option in provider][:1]
    return found


def files_of(packages: set[str]) -> Iterator[Path]:
    for line in dpkg_query("--listfiles", *packages):
        if line.startswith("/") and line != "/." and not UNWANTED.search(line + "/"):
            path = Path(re.sub(r"^/(s?bin|lib|lib64)/", r"/usr/\1/", line))
            yield path
            if path.is_dir():
                yield from [*path.glob("__pycache__/*"), *path.glob("classes.jsa")]
    for path in map(Path, GENERATED):
        yield path
        if not path.is_symlink():
            yield from path.rglob("*")


def alternatives_into(files: set[Path]) -> Iterator[Path]:
    for link in [*Path("/usr/bin").iterdir(), *Path("/usr/lib").glob("*-linux-gnu/*")]:
        chosen = link.readlink() if link.is_symlink() else link
        if chosen.parent == Path("/etc/alternatives") and link.resolve() in files:
            yield from (link, chosen)


def main(archive: str, *packages: str) -> None:
    files = set(files_of(with_dependencies(list(packages))))
    files |= set(alternatives_into(files))
    names = sorted(str(path)[1:] for path in files if path.is_symlink() or path.exists())
    tar = ["tar", "--file", archive, "--numeric-owner", "--directory"]
    listing = "\0".join(names).encode()
    subprocess.run([*tar, "/", "-c", "--no-recursion", "--null", "-T-"], input=listing, check=True)
    with tempfile.TemporaryDirectory() as extra:
        Path(extra, "etc").mkdir()
        for name, text in ACCOUNTS.items():
            Path(extra, "etc", name).write_text(text)
        subprocess.run([*tar, extra, "--append", "etc"], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
