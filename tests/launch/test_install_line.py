"""The manual's line for installing from git."""

import re
import shlex
import shutil
import sys

import pytest

from support import ROOT, run


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_pip_that_python_bundles_takes_the_git_line(tmp_path):
    (line,) = re.findall(r"^pip (.*git\+.*)", (ROOT / "docs" / "install.md").read_text(), re.M)
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".?*", "runs", "tests", "docs"))
    words = shlex.split(line.replace("/path/to/the/checkout", str(source)), comments=True)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    # A new venv has the bundled pip. It builds with our setuptools, so it needs no network.
    pip = [tmp_path / "venv" / "bin" / "pip", "--python", sys.executable]
    for command in (
        [*git, "init"],
        [*git, "add", "."],
        [*git, "commit", "-m", "all"],
        [sys.executable, "-m", "venv", tmp_path / "venv"],
        [*pip, *words, "--dry-run", "--no-deps", "--no-index", "--no-build-isolation"],
    ):
        result = run(command)
        assert result.returncode == 0, result.stderr
    assert "Would install episode-recorder" in result.stdout
