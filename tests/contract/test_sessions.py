"""Sessions, beyond cases/sessions.toml. The tests share a sandbox, and one interpreter a language
where they leave it as they found it."""

import base64
import concurrent.futures

import pytest

from harness import wait_until, with_growing_timeout


@pytest.fixture(scope="module")
def box(module_api):
    return module_api.create("python")


class Session:
    def __init__(self, box, language, name=None):
        self.box = box
        self.fields = {"language": language, "session": name or language, "timeout_seconds": 200}

    def __call__(self, code, **fields):
        return self.box.execute(code=code, **self.fields | fields)

    def prints(self, code, **fields):
        return self.box.output(code=code, **self.fields | fields)

    def shows(self, code, **fields):
        result = self(code, **fields)
        assert result["success"], result
        return result.get("displays", [])

    def value(self, code, **fields):
        [bundle] = self.shows(code, **fields)
        return bundle["text/plain"]

    def raises(self, code, **fields):
        result = self(code, **fields)
        assert (result["outcome"], result["exit_code"]) == ("exited", 1), result
        assert not result.get("session_restarted"), result
        return result["exception"]


@pytest.fixture(scope="module")
def python(box):
    return Session(box, "python")


@pytest.fixture(scope="module")
def node(box):
    return Session(box, "node")


@pytest.fixture(scope="module")
def bash(box):
    return Session(box, "bash")


def test_python_shows_the_last_expression(python):
    assert python.value("x = 'é'\nx * 2") == "'éé'"
    assert python.value("_ + '!'") == "'éé!'"
    assert python.value("0") == "0"
    for silent in ("None", "1;", "x\ny = 2", "if x: x", "# nothing"):
        assert python.shows(silent) == [], silent


def test_python_awaits_at_the_top_level(python):
    python.shows("import asyncio\ntask = asyncio.ensure_future(asyncio.sleep(0, 4)); await task")
    assert python.value("await task + await asyncio.sleep(0, 1)") == "5"
    assert python.value("asyncio.run(asyncio.sleep(0, 6))") == "6"


def test_python_cells_are_a_main_module(python):
    code = """
import dataclasses, multiprocessing, pickle
@dataclasses.dataclass
class Point:
    x: int
def double(n):
    return 2 * n
with multiprocessing.Pool(1) as pool:
    print(__name__, pickle.loads(pickle.dumps(Point(1))), pool.map(double, [2]))
"""
    assert python.prints(code) == "__main__ Point(x=1) [4]\n"


def test_python_tracebacks_hold_the_users_lines_only(python):
    python.shows("import json\ndef parse(text):\n    return json.loads(text)")
    exception = python.raises("kept = 1\nparse('{')")
    assert exception["name"] == "JSONDecodeError"
    assert exception["message"].startswith("Expecting property name")
    frames = [line for line in exception["traceback"].splitlines() if line.startswith("  File")]
    assert len(frames) == 2 and all('File "<cell ' in frame for frame in frames), frames
    assert "return json.loads(text)" in exception["traceback"]
    assert python.value("kept") == "1"

    assert python.raises("kept = 2\n(yield)")["name"] == "SyntaxError"
    assert python.value("kept") == "1"
    assert python.raises("raise ValueError('\\ud800\\0')")["message"] == "?\0"
    assert python.raises("input()")["name"] == "EOFError"
    result = python("exit(3)")
    assert result["exit_code"] == 3 and not result.get("session_restarted")


def test_python_objects_come_back_as_bundles(python):
    code = """
class Rich:
    def __repr__(self): return "rich"
    def _repr_html_(self): return "<b>rich</b>"
    def _repr_json_(self): return {"n": [1]}
    def _repr_png_(self): return b"\\x89PNG", {"width": 1}
    def _repr_latex_(self): raise RuntimeError
    def _repr_markdown_(self): return None
    def _repr_mimebundle_(self, include, exclude): return {"text/x-own": "own"}
display(1, Rich())
display({"text/markdown": "*raw*"}, raw=True)
Rich
"""
    assert python.shows(code) == [
        {"text/plain": "1"},
        {
            "text/plain": "rich",
            "text/html": "<b>rich</b>",
            "application/json": {"n": [1]},
            "image/png": "iVBORw==",
            "text/x-own": "own",
        },
        {"text/markdown": "*raw*"},
        {"text/plain": "<class '__main__.Rich'>"},
    ]
    updated = python.shows("display(1, display_id=True).update(2)")
    assert updated == [{"text/plain": "1"}, {"text/plain": "2"}]
    assert len(python.value("'x' * 500_000")) == 500_002


def test_python_figures_images_and_tables(python):
    def pictures(code):
        shown = [bundle["image/png"] for bundle in python.shows(code) if "image/png" in bundle]
        assert all(base64.b64decode(image).startswith(b"\x89PNG") for image in shown)
        return len(shown)

    start = "import matplotlib; matplotlib.use('Agg'); import matplotlib.pyplot as plt\n"
    assert (
        pictures(start + "def draw(): f = plt.figure(figsize=(1, 1)); f.text(0, 0, 'x'); return f")
        == 0
    )
    assert pictures("draw(); plt.show(); draw(); pass") == 2
    assert pictures("draw()") == 1
    assert pictures("draw().savefig('/tmp/chart.png'); plt.close()") == 0
    assert pictures("from PIL import Image; i = Image.new('RGB', (2, 2)); i.show(); i") == 2

    [table] = python.shows("import pandas; pandas.DataFrame({'city': ['<Oslo>']})")
    assert "<td>&lt;Oslo&gt;</td>" in table["text/html"] and "<Oslo>" in table["text/plain"]


def test_python_takes_shell_escapes(python):
    code = "word = 'hi'\nfor n in (1, 2):\n    !echo {n} $word ${HOME}\nlines = !echo a; echo b"
    assert python.prints(code) == "1 hi /home/user\n2 hi /home/user\n"
    assert python.value("lines") == "['a', 'b']"
    assert python.value("%matplotlib inline\n(7\n% 4), '''\n!x'''") == "(3, '\\n!x')"
    assert python.prints("%%bash\necho $((1 + 1))") == "2\n"
    assert "%pip" in python.raises("%unheard_of")["message"]
    assert python.value("%env OWN=a b\n%env OWN") == "'a b'"
    assert python.value("%pwd") == "'/home/user'"


def test_python_takes_cell_magics_and_a_margin(python):
    result = python("\n%%bash\necho a; exit 3")
    assert (result["stdout"], result["exit_code"]) == ("a\n", 3)
    python.shows("%%writefile 'a note'\n!one\n")
    python.shows("%%writefile -a 'a note'\n  two")
    assert python.box.read("a note") == b"!one\n  two\n"
    assert "%%bash" in python.raises("%%unheard_of\nnot Python")["message"]
    assert python.value("\n# note\n    if True:\n        n = 2\n    n") == "2"


def test_python_imports_what_was_installed_meanwhile(python):
    assert python.raises("import late_package")["name"] == "ModuleNotFoundError"
    code = """
import os, pathlib, site, sys
sys.path.append(pathlib.Path("a common slip"))
os.makedirs(site.getusersitepackages(), exist_ok=True)
with open(site.getusersitepackages() + "/late_package.py", "w") as file:
    file.write("n = 8")
import late_package
late_package.n
"""
    assert python.value(code) == "8"


def test_python_imports_an_edited_module_afresh(python):
    files = {"outer.py": "from inner import n\nuses = []", "inner.py": "n = 1"}
    code = "import outer; outer.uses.append(0); outer.n, len(outer.uses)"
    assert python.value(code, files=files) == "(1, 1)"
    assert python.value(code) == "(1, 2)"
    for n in (20, 300):
        assert python.value(code, files={"inner.py": f"n = {n}"}) == f"({n}, 1)"


def test_python_keeps_installed_and_compiled_packages_through_an_edit(python):
    files = {
        "lib/own.py": "",
        "lib/fetched/__init__.py": "",
        "lib/fetched-1.dist-info/RECORD": "fetched/__init__.py,,\n",
        "lib/built/__init__.py": "from . import array",
    }
    python.shows(
        "import numpy.random.mtrand as compiled, sys; sys.path.append('lib')\n"
        "import own, fetched; sys.modules['built.array'] = compiled; import built",
        files=files,
    )
    code = "[name in sys.modules for name in ('own', 'fetched', 'built')]"
    assert python.value(code, files={"lib/own.py": "edited = 1"}) == "[False, True, True]"


def test_python_tracebacks_leave_out_compiled_libraries(python):
    traceback = python.raises("import pandas; pandas.DataFrame({'a': [1]})['b']")["traceback"]
    assert traceback.count('  File "') == 1, traceback


def test_node_loads_an_edited_module_afresh(node):
    files = {
        "outer.cjs": "module.exports = { n: require('./inner.json'), uses: 0 }",
        "inner.json": "1",
        "edited.mjs": "export default 1",
    }
    code = """import imported from './edited.mjs'
const outer = require('./outer.cjs'); [outer.n, ++outer.uses, imported].join()"""
    assert node.value(code, files=files) == "'1,1,1'"
    assert node.value(code) == "'1,2,1'"
    for n in (20, 300):
        edits = {"inner.json": str(n), "edited.mjs": f"export default {n}"}
        assert node.value(code, files=edits) == f"'{n},1,{n}'"


def test_node_says_when_a_cell_has_hidden_what_fetch_needs(box):
    node = Session(box, "node", "hides")
    exception = node.raises("const URL = 'data:,hi'; await fetch(URL)")
    assert "URL = globalThis.URL" in exception["traceback"], exception
    code = "const URL = globalThis.URL; await (await fetch('data:,hi')).text()"
    assert node.value(code) == "'hi'"


def test_node_shows_the_last_expression(node):
    assert node.shows("let list = [1n, NaN]") == []
    assert node.value("({ list })") == "{ list: [ 1n, NaN ] }"
    assert node.value("null") == "null"
    assert node.value("class A {}; class B {}; new A()") == "A {}"
    assert node.value("class A { n = 1 }; new A()") == "A { n: 1 }"
    assert (
        node.value("(async () => { await new Promise((r) => setTimeout(r, 5)); return 7 })()")
        == "7"
    )
    assert node.shows("display({ 'text/html': '<i>' }, { raw: true })") == [{"text/html": "<i>"}]
    assert node("console.log('x'.repeat(300000))")["stdout_bytes"] == 300001


def test_node_imports_in_every_form(node):
    code = """import path, { sep as slash,
  join } from "node:path"
import * as own from './own.mjs'; import 'node:os'
export const text = "import x from 'y'" // import z from 'nowhere'
console.log(join('a', 'b'), slash, own.default, require('./own.json'), text, path.sep)"""
    files = {"own.mjs": "export default 5", "own.json": "6"}
    assert node.prints(code, files=files) == "a/b / 5 6 import x from 'y' /\n"
    assert ":3:" in node.raises("import {\nsep } from 'path'\nmissing")["traceback"]


def test_node_requires_what_was_installed_meanwhile(node):
    assert "late" in node.raises("require('late')", files={"node_modules/x": ""})["message"]
    files = {
        "node_modules/late/package.json": '{"main": "lib.js"}',
        "node_modules/late/lib.js": "module.exports = 9",
    }
    assert node.value("require('late')", files=files) == "9"


def test_node_errors_leave_the_session_alive(node):
    exception = node.raises("function fail() {\n  throw new TypeError('bad')\n}\nfail()")
    assert (exception["name"], exception["message"]) == ("TypeError", "bad")
    frames = exception["traceback"].splitlines()[1:]
    assert len(frames) == 2 and all("cell-" in frame for frame in frames), frames

    assert node.raises("let x = (")["name"] == "SyntaxError"
    assert node.raises("await Promise.reject('plain')")["message"] == "plain"
    assert "unheeded" in node("void Promise.reject(new Error('unheeded'))")["stderr"]
    assert node.value("typeof fail") == "'function'"


def test_node_tracebacks_hold_the_causes(node):
    code = """const inner = new AggregateError([new Error('first'), 'second'], 'both')
throw (inner.cause = new Error('outer', { cause: inner }))"""
    lines = node.raises(code)["traceback"].splitlines()
    assert [line for line in lines if not line.startswith(" ")] == [
        "Error: outer",
        "Caused by: AggregateError: both",
        "Caused by: Error: first",
        "Caused by: 'second'",
    ]


def test_node_collects_garbage_before_a_cell_has_answered(box):
    node = Session(box, "node", "collects")
    node.shows("require('v8').setFlagsFromString('--expose-gc')")
    node.shows("const collect = require('vm').runInNewContext('gc')")
    assert node.value("async function main() { await null; collect(); return 1 }; main()") == "1"

    assert node("await new Promise(() => {})", timeout_seconds=0.1)["outcome"] == "timeout"
    assert node.value("collect(); 2") == "2"


def test_node_cells_may_take_the_names_of_globals(box):
    node = Session(box, "node", "shadows")
    assert node.value("const process = require('process'); process.argv.length") == "1"
    assert node.value("import { Buffer } from 'buffer'; export { Buffer }; 2") == "2"
    node.shows("import { setTimeout, setImmediate } from 'timers/promises'; class Promise {}")
    assert node.value("const JSON = 1, Object = 1, String = 1; await setTimeout(1, 3)") == "3"
    assert "old keyword" in node.raises("let JSON = 2")["message"]


def test_node_waits_a_moment_for_callbacks(node):
    assert node.prints("var far = setTimeout(() => console.log('far'), 6e5)") == ""
    node.shows("clearTimeout(far)")

    def attempt(_):
        code = "require('fs').stat('/dev/null', () => console.log('read'))"
        assert node.prints(code) == "read\n"
        assert node.prints("void setTimeout(() => console.log('soon'), 100)") == "soon\n"

    with_growing_timeout(attempt)


def test_node_stops_a_callback_that_spins_between_cells(box):
    node = Session(box, "node", "spins")

    def attempt(seconds):
        node.shows("""const n = 5, fs = require('fs')
process.once('SIGUSR2', () => { fs.writeFileSync('/tmp/spinning', ''); for (;;); }); 0""")
        box.sh(f"kill -USR2 {node.value('process.pid')}")
        box.sh("until rm /tmp/spinning; do sleep 0.05; done", timeout_seconds=200)
        assert node("0", timeout_seconds=seconds)["outcome"] == "timeout"
        assert node.value("n") == "5"

    with_growing_timeout(attempt, first=0.125, last=2)


def test_bash_keeps_its_state(bash):
    bash.prints("declare -A ages=([ada]=36); greet() { echo hi $1; }; alias twice='echo 2'; IFS=:")
    assert bash.prints("greet ${ages[ada]}; twice; unset IFS") == "hi 36\n2\n"
    for code, status in (
        ("false", 1),
        ("if then", 2),
        ("no-such", 127),
        ("break", 0),
        ("return 4", 4),
    ):
        result = bash(code)
        assert result["exit_code"] == status and not result.get("session_restarted"), result
    bash.prints("set -eux")
    assert bash("set +eux", env={"A": "1"})["stderr"].strip("+ ") == "set +eux\n"


def test_bash_under_errexit_ends_where_a_terminal_would(box):
    bash = Session(box, "bash", "strict")
    bash.prints("trap 'echo caught' ERR")
    assert bash("false")["stdout"] == "caught\n"

    bash.prints("trap - ERR; set -e; n=1")
    for excused in ("[ -f absent ] && echo there", "! true", "for f in a; do false && :; done"):
        result = bash(excused)
        assert result["exit_code"] == 1 and not result.get("session_restarted"), result
    result = bash("echo $n; (exit 3); echo on")
    assert (result["stdout"], result["exit_code"], result["session_restarted"]) == ("1\n", 3, True)


# Each prints the directory, $K and its input.
SURROUNDINGS = {
    "python": "import os, sys; print(os.getcwd(), os.environ.get('K', 'unset'), sys.stdin.read())",
    "node": "console.log(process.cwd(), process.env.K ?? 'unset', "
    "require('fs').readFileSync(0, 'utf8'))",
    "bash": 'echo "$PWD ${K-unset} $(cat)"',
}
LIST_DESCRIPTORS = {
    "python": "import os; _ = os.system('ls /proc/self/fd')",
    "node": "void require('child_process').execSync('ls /proc/self/fd', { stdio: 'inherit' })",
    "bash": "ls /proc/self/fd | cat",
}


@pytest.mark.parametrize("language", SURROUNDINGS)
def test_what_a_call_gives_lasts_for_its_cell(box, language):
    session, code = Session(box, language), SURROUNDINGS[language]
    assert session.prints(code) == "/home/user unset \n"
    assert session.prints(code, cwd="/tmp", env={"K": "a=é b"}, stdin="in") == "/tmp a=é b in\n"
    assert session.prints(code) == "/home/user unset \n"
    assert session.prints(LIST_DESCRIPTORS[language]).split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("language", "remember", "stuck_cells", "recall"),
    [
        (
            "python",
            "n = 5",
            ["import asyncio; await asyncio.sleep(600)", "!sleep 600"],
            "print(n)",
        ),
        (
            "node",
            "const n = 5",
            [
                "await new Promise(() => {})",
                "await new Promise(() => setTimeout(() => { for (;;); }))",
            ],
            "console.log(n)",
        ),
        (
            "bash",
            "n=5; spin() { while :; do :; done; }",
            ["while :; do spin; n=0; done", "sleep 600; n=0"],
            "echo $n",
        ),
    ],
    ids=["python", "node", "bash"],
)
def test_a_timeout_keeps_the_state(box, language, remember, stuck_cells, recall):
    session = Session(box, language)

    def attempt(seconds):
        session.prints(remember)
        for cell in stuck_cells:
            result = session(cell, timeout_seconds=seconds)
            assert (result["outcome"], result["exit_code"]) == ("timeout", 124), result
            assert not result.get("session_restarted"), result
        assert session.prints(recall) == "5\n"

    with_growing_timeout(attempt, first=0.125, last=8)


def test_a_timeout_spares_what_earlier_cells_started(python):
    def attempt(seconds):
        python.prints("import subprocess, time; server = subprocess.Popen(['sleep', '600'])")
        assert python("time.sleep(600)", timeout_seconds=seconds)["outcome"] == "timeout"
        assert python.prints("print(server.poll()); server.kill()") == "None\n"

    with_growing_timeout(attempt, first=0.125, last=8)


def test_an_interpreter_that_will_not_stop_is_replaced(box):
    session = Session(box, "python", "deaf")

    def attempt(seconds):
        session.prints("import signal, time; n = 1")
        code = "signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)"
        result = session(code, timeout_seconds=seconds)
        assert (result["outcome"], result["session_restarted"]) == ("timeout", True)

    with_growing_timeout(attempt, first=0.25, last=16)
    assert session.raises("n")["name"] == "NameError"

    result = session("import os; print('last words'); os.kill(os.getpid(), 9)")
    assert (result["signal"], result["session_restarted"]) == ("SIGKILL", True)
    assert result["stdout"] == "last words\n"


@pytest.mark.race
def test_calls_on_one_session_queue(box):
    session = Session(box, "bash", "queue")
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        code = "seen=${count:-0}; sleep 0.02; count=$((seen + 1)); echo $count"
        counts = pool.map(lambda _: int(session.prints(code)), range(6))
    assert sorted(counts) == [1, 2, 3, 4, 5, 6]


def test_a_client_that_leaves_interrupts_its_cell(box, python):
    code = "import time; kept = 3; print('in'); time.sleep(600)"
    with box.stream(code=code, **python.fields) as events:
        assert next(events).name == "stdout"
    assert python.value("kept") == "3"


def test_displays_are_streamed(box, python):
    with box.stream(code="display(1); 2", **python.fields) as events:
        *displays, last = events
    assert [event.name for event in displays] == ["display", "display"]
    assert last.name == "result" and last.data["success"]


def test_sessions_are_listed_and_ended(box):
    def names():
        listed = box.api.get(f"{box.route}/sessions").expect(200)["sessions"]
        return [session["name"] for session in listed]

    session = Session(box, "bash", "brief")
    pid = session.prints("n=1; echo $$").strip()
    assert "brief" in names()
    box.try_execute(code="1", session="brief").expect(409, "conflict")

    box.api.delete(f"{box.route}/sessions/brief").expect(200)
    assert "brief" not in names()
    wait_until(lambda: not box.execute(command=f"kill -0 {pid}")["success"], "the shell to end")
    box.api.delete(f"{box.route}/sessions/brief").expect(404, "not_found")
    assert session.prints("echo ${n:-gone}") == "gone\n"


def test_a_language_without_sessions_says_so(box):
    refusal = box.try_execute(code="1", language="c", session="s").expect(400, "invalid_request")
    assert "session" in refusal["error"]
