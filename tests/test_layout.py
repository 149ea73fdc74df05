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


def test_every_package_is_listed_for_the_wheel():
    setuptools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for package, folder in setuptools["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(setuptools["packages"])


def test_the_estimators_load_none_of_the_heavy_libraries():
    code = "import sys; from marginbench import *; print(*{'dask', 'hydra', 'mlflow', 'cvxpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_the_public_names_stay():
    released = {"RobustSVC", "MKLClassifier", "Solution", "InputError", "MarginbenchError"}
    released |= {family + kind for family in ("Robust", "MKL") for kind in ("Problem", "Model", "Multipliers")}
    assert released <= set(marginbench.__all__)
