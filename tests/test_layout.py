import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import marginbench

ROOT = Path(__file__).parents[1]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_tasks_import_nothing_of_the_driver():
    banned = {"dask", "distributed", "dask_jobqueue", "hydra", "omegaconf", "mlflow", "pipeline", "tasks"}
    for path in (ROOT / "tasks").rglob("*.py"):
        for name in imported(path):
            assert name.partition(".")[0] not in banned, path
            assert not name.startswith("marginbench._"), path


def test_every_source_file_is_shipped_in_the_wheel():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    assert set(setuptools["packages"]) == set(setuptools["package-dir"])
    for package, name in setuptools["package-dir"].items():
        folder = ROOT / name
        shipped = {path for pattern in ["*.py", *setuptools["package-data"][package]] for path in folder.glob(pattern)}
        assert {path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts} <= shipped


def test_the_estimators_load_none_of_the_heavy_libraries():
    code = "import sys; from marginbench import *; print(*{'dask', 'hydra', 'mlflow', 'cvxpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_the_public_names_stay():
    released = {"RobustSVC", "MKLClassifier", "Solution", "InputError", "MarginbenchError"}
    released |= {family + kind for family in ("Robust", "MKL") for kind in ("Problem", "Model", "Multipliers")}
    assert released <= set(marginbench.__all__)
