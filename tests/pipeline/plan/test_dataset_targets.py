"""Sweeps on datasets that a function returns."""

import os
import sys
from contextlib import closing

import pytest

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._outputs.studies.shipped import shipped_datasets
from marginbench._store.ledger import Ledger
from marginbench.tasks._common.catalog import locate

BAYES = {"name": "bayes", "_target_": "sklearn.naive_bayes.GaussianNB"}
LOADERS = """
import os

from sklearn.datasets import make_blobs


def blobs(log, sizes):
    with open(log, "a") as file:
        print(os.getpid(), file=file)
    return make_blobs(n_samples=sizes)
"""


@pytest.mark.slow
def test_the_driver_calls_once_and_only_new_content_is_solved_again(lab, running):
    log = lab.folder / "calls.log"

    def run(source):
        (lab.folder / "loaders.py").write_text(source)
        sys.modules.pop("loaders", None)
        locate.cache_clear()
        return lab("run", sweep).out

    entry = {"name": "made", "_target_": "loaders.blobs", "log": str(log), "sizes": [12, 18]}
    sweep = lab.sweep(datasets=[entry], formulations=[BAYES, lab.counting()], cluster=running)
    assert "4 fold-solves (4 run now)" in run(LOADERS)
    assert log.read_text().split() == [str(os.getpid())]
    assert "4 fold-solves (0 run now)" in run(f"{LOADERS}# An edit that changes no row.\n")
    again = lab("rerun", "out", lab.table()["key"][0])
    assert (again.status, "has changed" in again.out) == (0, False)
    assert lab("plan", sweep).status == 0
    assert log.read_text().split() == [str(os.getpid())] * 4
    assert "4 fold-solves (4 run now)" in run(LOADERS.replace("=sizes", "=sizes, cluster_std=2"))


@pytest.mark.slow
def test_load_iris_answers_for_the_shipped_iris(lab, running):
    assert lab("run", lab.sweep(formulations=[BAYES], cluster=running)).status == 0
    datasets = [
        {"name": "iris", "_target_": "sklearn.datasets.load_iris"},
        {"name": "wine", "_target_": "sklearn.datasets.make_blobs"},
    ]
    ran = lab("run", lab.sweep(datasets=datasets, formulations=[BAYES], scaler="range", cluster=running))
    assert "4 fold-solves (2 run now)" in ran.out
    with closing(Ledger(lab.folder / "out")) as ledger:
        results = ledger.results()
    assert shipped_datasets(results, ["iris", "wine"]) == {"iris": "iris"}
    assert results.datasets["wine"]["source"] == "sklearn.datasets.make_blobs"


def test_a_function_under_a_shipped_name_is_kept_apart(lab):
    (sweep,) = compose(["datasets=[{name:iris,_target_:sklearn.datasets.make_blobs}]", "also=default"])
    specs = {grid.dataset.name: grid.dataset for grid in parse_settings(sweep).grids}
    assert (specs["iris"].function.target, specs["iris (default)"].shipped) == ("sklearn.datasets.make_blobs", "iris")


def test_a_function_of_the_running_script_is_found(lab, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "made", locate("sklearn.datasets.make_blobs"), raising=False)
    ran = lab("plan", lab.sweep(datasets=[{"_target_": "__main__.made", "n_samples": 37}], formulations=[BAYES]))
    assert (ran.status, "37 rows" in ran.out) == (0, True), ran


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([{"_target_": "sklearn.datasets.make_regression"}], "dataset 'made': y is continuous"),
        ([{"_target_": "sys.exit"}], "dataset 'made': sys.exit raised SystemExit"),
        ([{"_target_": "sklearn.datasets.make_blobs", "centers": n} for n in (2, 3)], "two different datasets"),
    ],
)
def test_a_bad_dataset_ends_the_run_before_it_writes(lab, entries, message):
    ran = lab("run", lab.sweep(datasets=[{"name": "made", **entry} for entry in entries]))
    assert (ran.status, (lab.folder / "out").exists()) == (2, False)
    assert message in ran.err
