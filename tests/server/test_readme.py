import json
import re
import subprocess

from harness import ROOT


def test_the_first_three_calls_work_as_written(start_server):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    calls = next(block for block in blocks if block.startswith("curl")).split("\n\n")
    address = start_server().url.removeprefix("http://")

    created, result, destroyed = (
        json.loads(subprocess.check_output(["sh", "-c", call.replace("localhost:8080", address)]))
        for call in calls
    )
    assert created["sandbox_id"].startswith("data-processing-")
    assert (result["success"], result["stdout"]) == (True, "2.0\n")
    assert destroyed["success"]


def test_links_in_the_manual_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
