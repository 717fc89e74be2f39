"""Chromium drives the console. SCREENSHOTS=DIR keeps pictures of it."""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import PATIENCE, wait_until

pytestmark = pytest.mark.slow

KEY = "a-key-for-the-console-test"
MARKUP = "<img src=x onerror=\"document.title='owned'\"><b id=injected>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
ANALYSIS = """\
import matplotlib.pyplot as plt, pandas as pd

sales = pd.DataFrame({"north": [12, 18, 27], "south": [9, 15, 14]}, index=["Oct", "Nov", "Dec"])
print("total:", sales.to_numpy().sum())
sales.plot.bar(figsize=(6, 1.9), rot=0, color=["#0f766e", "#f59e0b"])
plt.show()
sales.T"""

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture(scope="module")
def keyed(start_module_server):
    return start_module_server(key=KEY)


def sign_in(page, key):
    expect(page.get_by_label("API key", exact=True)).to_be_focused()
    page.keyboard.type(key)
    page.keyboard.press("Enter")


@pytest.fixture
def page(browser, keyed):
    with browser.new_context(viewport={"width": 1180, "height": 880}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        faults = []
        page.on("pageerror", lambda fault: faults.append(fault))
        page.goto(keyed.url)
        yield page
        assert not faults
        assert page.title() == "sandboxed"
        assert page.locator("#injected").count() == 0
    keyed.api.destroy_all_made()


def open_sandbox(page, api, **fields):
    box = api.create(**fields)
    sign_in(page, KEY)
    page.locator("#sandboxes button", has_text=fields["name"]).click()
    return box


def run(page, code, outcome="Finished"):
    page.locator("#code").fill(code)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#outcome")).to_contain_text(outcome)


def screenshot(page, name):
    for scheme in ("light", "dark") if os.environ.get("SCREENSHOTS") else ():
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=Path(os.environ["SCREENSHOTS"], f"{name}-{scheme}.png"))


def tab_to(page, selector):
    for _ in range(30):
        if page.locator(f"{selector}:focus").count():
            return
        page.keyboard.press("Tab")
    pytest.fail(f"Tab does not reach {selector}")


def test_a_whole_visit_by_keyboard(page, keyed):
    keyed.api.create("node", name="build-frontend", ttl_seconds=1500)
    keyed.api.create("bash", name="grader", limits={"memory_mb": 256}, ttl_seconds=7200)
    sign_in(page, "wrong")
    expect(page.get_by_text("That key was refused.")).to_be_visible()
    sign_in(page, KEY)
    expect(page.locator("#count")).to_have_text("2")

    tab_to(page, "#name")
    page.keyboard.type("sales-report\n")
    expect(page.locator("#code")).to_be_focused()
    expect(page.locator("#facts")).to_contain_text("Memory1 GiB")
    expect(page.locator("#facts")).to_contain_text("Time left23 h 5")

    run(page, ANALYSIS)
    expect(page.locator("#output .stdout")).to_have_text("total: 95\n")
    wait_until(lambda: page.locator("#output img").evaluate("image => image.naturalWidth") > 400)
    table = page.frame_locator("#output iframe").locator("table")
    expect(table).to_contain_text("south")
    expect(table).to_have_css("border-collapse", "collapse")
    screenshot(page, "run")
    run(page, "int(sales.north.max())")
    expect(page.locator("#output")).to_have_text("27")

    tab_to(page, "#run-tab")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#path")).to_have_value("/home/user")

    tab_to(page, "#show-connect")
    page.keyboard.press("Enter")
    expect(page.locator("#recipes")).to_contain_text(f"{keyed.url}/mcp")
    expect(page.locator("#recipes")).not_to_contain_text(KEY)
    screenshot(page, "connect")
    page.keyboard.press("Escape")

    tab_to(page, "#destroy")
    page.keyboard.press("Enter")
    tab_to(page, "#confirm .danger")
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_have_text("2")
    keyed.api.get("/api/v1/sandboxes/sales-report").expect(404)


def test_markup_stays_text_and_html_stays_in_its_frame(page, keyed):
    box = open_sandbox(page, keyed.api, name=MARKUP)
    expect(page.locator("#title")).to_have_text(MARKUP)

    run(page, f"print({MARKUP!r}); raise ValueError({MARKUP!r})", "ValueError")
    expect(page.locator("#output .stdout")).to_have_text(MARKUP)
    expect(page.locator("#output .stderr")).to_contain_text(MARKUP)

    html = "<p>inert</p><script>document.body.textContent = 'ran'</script>" + MARKUP
    svg = "<svg xmlns='http://www.w3.org/2000/svg' onload='top.document.title=1'/>"
    run(
        page,
        f"class H:\n def _repr_html_(self): return {html!r}\n"
        f"class S:\n def _repr_svg_(self): return {svg!r}\n"
        "display(H()); display(S())",
    )
    expect(page.locator("#output iframe")).to_have_attribute("sandbox", "")
    expect(page.frame_locator("#output iframe").locator("body")).to_have_text("inert")
    expect(page.locator("#output img")).to_have_count(1)

    box.write(f"a&b #?/{MARKUP}.html", html)
    page.get_by_role("tab", name="Files").click()
    page.get_by_role("button", name="a&b #?/").click()
    with page.expect_download() as started:
        page.locator("#entries button", has_text=MARKUP).click()
    assert Path(started.value.path()).read_text() == html

    upload = {"name": "<i>.csv", "mimeType": "text/csv", "buffer": b"a,b\n"}
    page.locator("#chosen").set_input_files(upload)
    expect(page.locator("#entries")).to_contain_text("<i>.csv")
    assert box.read("a&b #?/<i>.csv") == b"a,b\n"
    screenshot(page, "files")

    box.destroy()
    expect(page.get_by_role("alert")).to_contain_text(f"{MARKUP} has ended.")


def test_output_streams_and_stop_cancels(page, keyed):
    box = open_sandbox(page, keyed.api, name="streams", language="bash")
    page.locator("#mode").select_option("shell")
    run(page, "echo $$ > pid; echo early; sleep 600", "Running")
    expect(page.locator("#output")).to_have_text("early\n")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#outcome")).to_have_text("Stopped")
    wait_until(lambda: not box.execute(command="kill -0 $(cat pid)")["success"])


def test_the_page_keeps_a_bounded_tail_of_the_output(page, keyed):
    open_sandbox(page, keyed.api, name="bounds")
    for over in (0, 1):
        run(page, f"print('a' * {over} + 'b' * 200_000, end='')")
        assert page.locator("#output .item").all_text_contents() == ["b" * 200_000]
        assert page.locator("#dropped").count() == over

        run(page, f"for n in range({1000 + over}): display(n)")
        shown = page.locator("#output .item").all_text_contents()
        assert shown == [str(n) for n in range(over, 1000 + over)]
        assert page.locator("#dropped").count() == over
