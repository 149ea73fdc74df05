"""The four examples of docs/architecture.md, applied to a copy of the package, do what the page says."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import yaml

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")

SWEEP = {
    "output": "out",
    "datasets": ["iris", "synthetic"],
    "formulations": ["ridge_primal", "ridge_dual", "svc"],
    "kernels": "rbf",
    "folds": 2,
    "per_dataset": {
        "iris": {"penalty": [0.1, 1], "svc_tol": [1e-3, 10]},
        "synthetic": {"sizes": {"examples": [40, 80, 160]}},
    },
    "cluster": {"workers": 1, "dashboard": None},
}


def edits(heading):
    """(language, file, text) for each block under the heading that starts with a file's name."""
    section = PAGE.partition(f"### {heading}\n")[2].partition("\n##")[0]
    return re.findall(r"^```(\w+)\n# (\S+)\n(.*?)^```", section, re.M | re.S)


def apply(language, path, text):
    path.parent.mkdir(exist_ok=True)
    content = path.read_text(encoding="utf-8") if path.exists() else ""
    if language != "diff":
        content = f"{content}\n{text}"
    for old, new in re.findall(r"^-(.*)\n\+(.*)$", text, re.M) if language == "diff" else ():
        assert content.count(old) == 1, old
        content = content.replace(old, new)
    path.write_text(content, encoding="utf-8")


@dataclass
class Extended:
    """A working folder, and a way to run Python there on the extended package."""

    folder: Path

    def python(self, *arguments):
        environment = {**os.environ, "PYTHONPATH": str(self.folder / "site"), "COLUMNS": "200"}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def table(self, name):
        return pd.read_csv(self.folder / "out" / name)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The package with all four additions, after one sweep."""
    folder = tmp_path_factory.mktemp("extended")
    package = folder / "site/marginbench"
    for source, target in (("pipeline", package), ("tasks", package / "tasks"), ("conf", package / "conf")):
        shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("*.nb?", "*.tmp*", "*.pyc.*"))
    for heading in ("An axis", "A measure", "A family", "A formulation"):
        for language, name, text in edits(heading):
            apply(language, package / name, text)
    (folder / "sweep.yaml").write_text(yaml.safe_dump(SWEEP))
    made = Extended(folder)
    made.python("-m", "marginbench", "run", "sweep.yaml")
    return made


def test_a_family_takes_one_folder_and_one_catalogue_entry():
    *files, (_, catalogue, entries) = edits("A family")
    assert {str(Path(name).parent) for _, name, _ in files} == {str(Path("tasks/_families/ridge"))}
    assert (catalogue, len(yaml.safe_load(entries))) == ("conf/catalog/formulations.yaml", 1)


@pytest.mark.slow
def test_the_new_family_is_in_the_tables(extended):
    rows = extended.table("results.csv").query("family == 'ridge'")
    assert (len(rows), set(rows["status"])) == (14, {"solved"})
    objectives = rows.groupby("problem")["objective"]
    assert set(objectives.size()) == {2}
    assert (objectives.max() / objectives.min()).max() < 1 + 1e-9
    summary = extended.table("summary.csv").query("family == 'ridge' and dataset == 'iris'")
    assert summary["penalty"].tolist() == [0.1, 1, 0.1, 1]
    assert summary["accuracy"].min() > 0.6


def test_the_new_family_has_speed_profiles_and_exponents(extended):
    speed = (extended.folder / "out/tables/speed.md").read_text(encoding="utf-8")
    assert re.findall(r"\| 7 ridge problems at tol 1e-06 +\| (\w+)", speed) in (
        ["ridge_primal", "ridge_dual"],
        ["ridge_dual", "ridge_primal"],
    )
    assert (extended.folder / "out/figures/profiles.pdf").is_file()
    exponents = extended.table("exponents.csv").dropna(subset="exponent")
    assert exponents.query("family == 'ridge'")["formulation"].tolist() == ["ridge_primal", "ridge_dual"]


def test_the_new_family_axes_and_measure_are_in_mlflow(extended):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{extended.folder.as_posix()}/mlflow.db")
    found = client.search_runs([client.get_experiment_by_name("marginbench").experiment_id])
    runs = {run.info.run_name: run.data for run in found}
    ridge = runs["ridge_primal iris penalty=0.1"]
    summary = extended.table("summary.csv").iloc[0]
    assert (ridge.params["family"], ridge.params["penalty"]) == ("ridge", "0.1")
    assert ridge.metrics["worst_recall"] == pytest.approx(summary["worst_recall"])
    assert runs["svc iris svc_tol=10"].params["svc_tol"] == "10"
    assert "exponent/ridge_dual/examples_points" in runs["sweep out"].metrics


def test_the_new_axis_reaches_the_solver_and_the_key(extended):
    rows = extended.table("results.csv").query("formulation == 'svc' and dataset == 'iris'")
    accuracy = rows.groupby("svc_tol")["accuracy"].mean()
    assert rows["key"].is_unique
    assert accuracy[10] < 0.5 < 0.9 < accuracy[1e-3]  # LIBSVM stops before its first step


def test_the_new_measure_is_computed_and_reported(extended):
    for row in extended.table("results.csv").itertuples():
        assert row.worst_recall == pytest.approx(worst_recall(json.loads(row.confusion)))
    assert re.search(r"\| +worst \|", (extended.folder / "out/tables/accuracy.md").read_text(encoding="utf-8"))


def worst_recall(cells):
    classes = {true for true, _, _ in cells}
    return min(
        sum(n for t, p, n in cells if t == p == own) / sum(n for t, _, n in cells if t == own) for own in classes
    )


READ_THE_RELEASED_FOLDER = """
import json, pathlib
from marginbench._analysis.exponents import series_ids
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench._store.ledger import read_results

rows = read_results(pathlib.Path("released/sweep")).rows
rows.assign(series=series_ids(rows)).to_json("released.json", orient="records")
plan = make_plan(parse_settings(compose(["released/select.yaml", "formulations=[svc]", "per_formulation={}"])[0]))
print(json.dumps({own.id: [own.job(fold).key for fold in own.folds] for own in plan.configurations}))
"""


@pytest.mark.slow
def test_the_additions_change_no_stored_key_and_open_a_released_folder(extended, release):
    released = shutil.copytree(release, extended.folder / "released")
    keys = json.loads(extended.python("-c", READ_THE_RELEASED_FOLDER))
    (sweep,) = compose([str(released / "select.yaml"), "formulations=[svc]", "per_formulation={}"])
    unextended = make_plan(parse_settings(sweep)).configurations
    assert keys == {own.id: [own.job(fold).key for fold in own.folds] for own in unextended} != {}

    rows = json.loads((extended.folder / "released.json").read_text())
    assert {(row["family"] == "baseline", row["svc_tol"]) for row in rows} == {(True, 1e-3), (False, None)}
    scored = [row for row in rows if row["has_model"]]
    assert [row["worst_recall"] for row in scored] == pytest.approx([worst_recall(row["confusion"]) for row in scored])
    stored_series = set(pd.read_csv(released / "sweep/exponents.csv", dtype=str)["series"])
    assert {row["series"] for row in rows} - {None} == stored_series
