"""The Python that waits in a warm sandbox must pass for a fresh one, or else decline.

Each program runs twice in one sandbox: the waiting interpreter may serve only the first call.
"""

import pytest

from runtimes.warm import warm_sandbox

# Leaves a note of who ran the program, on its first line.
PROLOGUE = (
    "import sys; print('fractions' in sys.modules, file=open('/tmp/warm', 'w'), flush=True); "
)
CONFIG = {
    "pool": {"size": 1, "runtimes": ["python"]},
    "runtimes": {"python": {"preload": ["fractions", "random", "not_installed"]}},
}
COMPARED = ("outcome", "exit_code", "signal", "stdout", "stderr")

SERVED = {
    "identity": """
import os
print(sys.argv, sys.path, sys.flags, __name__, __file__, __doc__, __spec__, __package__)
print(sorted(globals()), type(__loader__), __builtins__, sys.modules['__main__'].os is os)
print(sys.orig_argv, sys.executable, sys.getrecursionlimit(), sys.excepthook, os.getcwd())
print(sorted(os.environ.items()), os.umask(0), sys.stdout.encoding, sys.stdout.write_through)
import signal; print(signal.getsignal(2), signal.pthread_sigmask(signal.SIG_BLOCK, []))
os.system('env | sort; ls /dev/fd')""",
    "annotations": "\ndef f(x: int): pass\nprint(f.__annotations__)",
    "input": "print(repr(sys.stdin.read()))",
    "traceback": """
def f(): 1 / 0
try: f()
except Exception as e: raise KeyError from e""",
    "own hook": "sys.excepthook = lambda k, e, t: print(t.tb_lineno, t.tb_next); 1 / 0",
    "exit code": "sys.exit(7)",
    "exit message": "sys.exit('why')",
    "interrupt": "raise KeyboardInterrupt",
    "ending": """
import atexit, threading
class Last:
    def __del__(self): print('collected')
last = Last()
atexit.register(print, 'at exit')
threading.Thread(target=lambda: (threading.main_thread().join(), print('thread'))).start()""",
    "pickle": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
    "helper": "import helper; print(helper.__file__)",
}

DECLINED = {
    "own module": ("import fractions; print(fractions.n)", {"files": {"fractions.py": "n = 1"}}),
    "own dependency": ("import fractions", {"files": {"decimal/__init__.py": "exit(9)"}}),
    "own missing module": ("import not_installed", {"files": {"not_installed.py": ""}}),
    "hash seed": ("print(hash('a'))", {"env": {"PYTHONHASHSEED": "1"}}),
    "time zone": ("import time; print(time.tzname)", {"env": {"TZ": "ABC-3"}}),
    "threads": ("import os; os.environ['OMP_NUM_THREADS'] = '1'", {}),
    "stack": ("import traceback; traceback.print_stack()", {}),
    "warning": ("print(1 is 1)", {}),
}


@pytest.fixture(scope="module")
def pooled(start_module_server):
    return start_module_server(config=CONFIG).api


def was_served_warm(api, code, **fields):
    box = warm_sandbox(api, env={"OF_SANDBOX": "1"})
    first = box.execute(code=PROLOGUE + code, **fields)
    was_warm = box.read("/tmp/warm") == b"True\n"
    second = box.execute(code=PROLOGUE + code, **fields)
    assert box.read("/tmp/warm") == b"False\n"
    assert [first.get(field) for field in COMPARED] == [second.get(field) for field in COMPARED]
    box.destroy()
    return was_warm


@pytest.mark.parametrize("name", SERVED)
def test_it_passes_for_a_fresh_interpreter(pooled, name):
    fields = {
        "stdin": "é\n",
        "env": {"OF_CALL": "a=b"},
        "cwd": "app",
        "files": {"/home/user/app/helper.py": ""},
    }
    assert was_served_warm(pooled, SERVED[name], **fields)


@pytest.mark.parametrize("name", DECLINED)
def test_it_declines_what_it_would_get_wrong(pooled, name):
    code, fields = DECLINED[name]
    assert not was_served_warm(pooled, code, **fields)


def test_a_syntax_error_reads_as_usual(pooled):
    box = warm_sandbox(pooled)
    first, second = (box.execute(code="import fractions\ndef")["stderr"] for _ in range(2))
    assert first == second and "SyntaxError" in first


def test_unclosed_files_are_written(pooled):
    box = warm_sandbox(pooled)
    box.output(
        code=PROLOGUE
        + "f = open('a', 'w'); f.write('a')\nsys.kept = open('b', 'w'); sys.kept.write('b')"
    )
    assert box.sh("cat /tmp/warm a b") == "True\nab"


@pytest.mark.slow
def test_pandas_waits_by_default_with_a_seed_of_its_own(start_server):
    api = start_server(config={"pool": CONFIG["pool"]}).api
    code = """import sys; print('pandas' in sys.modules)
import numpy, random; print(numpy.random.rand(), random.random(), hash('a'))"""
    first, second = (warm_sandbox(api).output(code=code).split() for _ in range(2))
    assert first[0] == second[0] == "True"
    assert not set(first[1:]) & set(second[1:])

    own = warm_sandbox(api, files={"numpy.py": "print('mine')"})
    assert own.output(code="import numpy") == "mine\n"
    unrelated = "import sys; print('nump' + 'y' in sys.modules)"
    assert warm_sandbox(api).output(code=unrelated) == "False\n"
