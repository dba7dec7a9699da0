import ast

from support import ROOT, python

ORDER = [
    "_base",
    "_data",
    "_storage",
    "_envs",
    "_recording",
    "_replay",
    "_analysis",
    "_video",
    "_formats",
    "_reading",
    "compat",
    "_viewer",
    "_report",
    "_cli",
]


def imports(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield "." * node.level + (node.module or "")


def test_a_package_imports_only_from_those_before_it():
    packages = {path.parent.name for path in (ROOT / "recorder").glob("*/__init__.py")}
    assert packages == set(ORDER)
    for index, package in enumerate(ORDER):
        allowed = tuple(f"recorder.{name}" for name in ORDER[: index + 1])
        found = set(imports(ROOT / "recorder" / package))
        ours = {name for name in found if name.startswith(("recorder", "launch", "torch", "."))}
        assert {name for name in ours if not name.startswith(allowed)} == set(), package


def test_importing_the_library_loads_nothing_heavy():
    code = "import sys, recorder, recorder.compat; print(*sys.modules)"
    loaded = set(python(code).stdout.split())
    assert "h5py" in loaded
    assert not loaded & {"mpi4py", "torch", "ale_py", "av", "matplotlib", "launch"}
