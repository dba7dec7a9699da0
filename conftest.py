"""The examples in docstrings write runs, so each gets a folder of its own."""

import pytest


@pytest.fixture(autouse=True)
def doctest_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
