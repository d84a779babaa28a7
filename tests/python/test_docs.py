"""Runs the docs' shell blocks, with two steps a job. A block that cannot run here says why."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from jobs import PROGRAMS, ROOT, baton

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# Other tests run these pages' jobs too.
SLOW = "multi-turn.md", "quantization.md", "examples.md"
SHORT_RUNS = """
baton() { if [[ $1 == run ]]; then command baton "$@" schedule.steps=2; else command baton "$@"; fi; }
"""


def commands_of(page):
    blocks = re.findall(r"^(<!-- not run: .+ -->\n)?```sh\n((?:.*\n)*?)```", page.read_text(), re.MULTILINE)
    return "".join(text for excuse, text in blocks if not excuse)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.full] * (name in SLOW))
        for name, page in PAGES.items()
        if commands_of(page)
    ],
)
def test_a_pages_commands(name, tmp_path):
    commands = commands_of(PAGES[name])
    for folder in "configs", "examples":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "build").symlink_to(ROOT / "build")
    if "baton init" not in commands:
        baton("init", tmp_path)
    if "DeepSeek-V3" in commands:
        if "BATON_TEST_DATA" not in os.environ:
            pytest.skip("BATON_TEST_DATA is not set")
        (tmp_path / "DeepSeek-V3").mkdir()
        config = Path(os.environ["BATON_TEST_DATA"], "model-configs/DeepSeek-V3.json")
        shutil.copyfile(config, tmp_path / "DeepSeek-V3/config.json")
    path = f"{PROGRAMS}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    with (tmp_path / "log").open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", SHORT_RUNS + commands],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        assert shell.wait(timeout=540) == 0, (tmp_path / "log").read_text()
    finally:
        # A page may leave a service running.
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_links_lead_somewhere(name):
    page, broken = PAGES[name], []
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    assert [name for name in PAGES if f"docs/{name})" not in PAGES["README.md"].read_text()] == ["README.md"]
