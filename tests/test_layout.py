import ast
import re
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest

import marginbench
from marginbench.tasks._families.registry import CERTIFIED_FAMILIES, FAMILIES

ROOT = Path(__file__).parents[1]
SOURCE = ("pipeline", "tasks", "reports")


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


@pytest.mark.slow
def test_the_estimators_load_none_of_the_heavy_libraries():
    code = "import sys; from marginbench import *; print(*{'dask', 'hydra', 'mlflow', 'cvxpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_the_public_names_stay():
    released = {"RobustSVC", "MKLClassifier", "Solution", "InputError", "MarginbenchError"}
    released |= {family + kind for family in ("Robust", "MKL") for kind in ("Problem", "Model", "Multipliers")}
    assert released <= set(marginbench.__all__)


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for folder in SOURCE for path in (ROOT / folder).rglob("*.py")]
    names = Counter(node.name.lstrip("_") for tree in trees for node in ast.walk(tree) if type(node) is ast.ClassDef)
    assert [name for name, count in names.items() if count > 1] == []


def test_the_driver_names_no_family_outside_the_studies_and_the_migration():
    # "classifier" and "baseline" are ordinary words too, so those count only as strings and as parts of a path.
    words = "|".join(CERTIFIED_FAMILIES)
    anywhere = re.compile(rf"""{words}|(["'.])({"|".join(FAMILIES)})\1""", re.I)
    paths = [path for path in (ROOT / "pipeline").rglob("*.py") if not {"studies", "migration.py"} & {*path.parts}]
    assert [path.name for path in paths if anywhere.search(path.read_text(encoding="utf-8"))] == []


def test_the_manual_names_only_files_that_exist():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        named = re.findall(r"`((?:pipeline|tasks|conf|tests)/[\w./]*)`", page.read_text(encoding="utf-8"))
        assert [name for name in named if not (ROOT / name).exists()] == [], page.name
