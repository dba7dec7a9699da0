"""The manual's examples run, and its links and tables are right."""

import json
import re
import shlex
import shutil
from dataclasses import asdict, replace

import pytest

import old_files
from launch.arguments import parse_arguments
from launch.config import Config
from launch.config_file import load_config
from recorder import open_run
from recorder._cli import COMMANDS
from support import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def shell_lines(page, pattern):
    lines = "".join(blocks(page, "sh")).splitlines()
    found = (re.search(pattern, line.partition(" > ")[0]) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


def commands(page):
    """All but `view`, which would serve for ever."""
    return shell_lines(page, r"^recorder (?!view)(.*)")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands(p) or blocks(p, "python")], ids=lambda page: page.name
)
def test_the_examples_run(page, multiroom, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(multiroom, "runs/demo")
    olds = {"rnd": old_files.rnd, "traces": old_files.gym_recording, "monitor": old_files.monitor}
    for name, write in olds.items():
        (tmp_path / "old" / name).mkdir(parents=True)
        write(tmp_path / "old" / name)
    for words in commands(page):
        cli(*words)
    python("\n".join(blocks(page, "python")))


def test_the_readmes_robot_is_recorded_to_its_last_step(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = blocks(PAGES[0], "py")
    python(code.replace("learn(300_000)", "learn(2048)"))
    summaries = open_run("runs/hopper").summaries
    assert sum(summary.length for summary in summaries) == 2048
    assert "last moments" in summaries[-1].reason


def test_the_trainers_flags_and_files_are_valid(tmp_path):
    lines = [words for page in PAGES for words in shell_lines(page, r"^[^#]*-m launch\.train(.*)")]
    assert len(lines) > 3
    for words in lines:
        arguments, overrides = parse_arguments(words)
        replace(load_config(arguments.config or "multiroom"), **overrides).check()
    (text,) = blocks(ROOT / "docs" / "configuration.md", "toml")
    (tmp_path / "a.toml").write_text(text)
    assert load_config(str(tmp_path / "a.toml")).total_steps == 10**6


def test_every_key_command_and_page_is_listed():
    text = (ROOT / "docs" / "configuration.md").read_text()
    defaults = {key: json.dumps(value) for key, value in asdict(Config()).items()}
    assert dict(re.findall(r"^\| `(\w+)` \| `(.*?)` \|", text, re.MULTILINE)) == defaults
    text = (ROOT / "docs" / "commands.md").read_text()
    assert set(re.findall(r"^\| `(\w+) ", text, re.MULTILINE)) == set(COMMANDS)
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
