import subprocess

from harness import Server

PANDAS = "import pandas as pd\nprint(pd.DataFrame({'x': [1, 2, 3]})['x'].sum())"


def run(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, f"{command}:\n{ran.stdout[-4000:]}{ran.stderr[-4000:]}"
    return ran.stdout


def check_first_example(program, version, directory, prefix=(), args=()):
    """Runs it from `directory`, away from the checkout."""
    prefix = [*prefix, "env", "-C", directory]
    assert run(*prefix, program, "version") == version
    server = Server(program, directory, prefix=prefix, args=args)
    try:
        sandbox = server.api.create("python", name="data-processing")
        assert sandbox.output(code=PANDAS) == "6\n"
        assert sandbox.destroy()["success"]
    finally:
        server.stop()
