"""The axis ``scaler``: its default for each kind of data, its keys, selecting it, and comparing across it."""

import pickle

import numpy as np
import pandas as pd
import pytest

import marginbench
from marginbench._analysis.comparisons import competitors
from marginbench._analysis.ranks import rank_comparisons
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench._store.ledger import read_results
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._worker.fold_cache import FoldCache

OWN = "datasets=[own.csv]"


@pytest.fixture(autouse=True)
def own(lab):
    """A table whose one telling column has a few wild cells, beside a column of noise."""
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    table = pd.DataFrame({"size": rng.normal(6 * labels), "other": rng.normal(size=60), "class": labels})
    table.loc[::7, "size"] = (2 * labels[::7] - 1) * rng.uniform(1e6, 2e6, 9)
    table.to_csv("own.csv", index=False)
    table[["class"]].to_csv("labels.csv", index=False)
    np.save("kernel.npy", np.eye(60))
    return table


def plan(*overrides):
    (sweep,) = compose(["formulations=[svc]", "folds=2", *overrides])
    return make_plan(parse_settings(sweep))


def keys(*overrides):
    return [configuration.job(configuration.folds[0]).key for configuration in plan(*overrides).configurations]


@pytest.mark.parametrize(
    ("overrides", "scaler"),
    [
        ([OWN], "robust"),
        (["datasets=[{_target_:sklearn.datasets.make_moons}]"], "robust"),
        (["datasets=[iris]"], "range"),
        (["datasets=[{name:mine,shipped:iris,rows:60}]"], "range"),
        (["datasets=[synthetic]"], "range"),
        (["datasets=[labels.csv]", "kernels=[{path:kernel.npy}]"], "range"),
        ([OWN, "feature_scaling=none"], "range"),
    ],
)
def test_the_default_is_robust_where_a_users_own_features_are_scaled(overrides, scaler):
    (configuration,) = plan(*overrides).configurations
    assert configuration.labels["scaler"] == scaler
    assert keys(*overrides) == keys(*overrides, f"scaler={scaler}")


@pytest.mark.parametrize(
    ("override", "count"), [("seed=0", 3), ("feature_scaling=none", 1), ("kernels=[{path:kernel.npy}]", 1)]
)
def test_it_is_in_a_key_only_where_it_has_an_effect(override, count):
    assert len(set(keys(OWN, override, "scaler=[robust,range,standard]"))) == count


@pytest.mark.parametrize("moves", ["noise=[0,0.1]", "attack_radius=0.1"])
def test_it_is_not_selected_where_it_sets_the_size_of_the_moves(moves):
    with pytest.raises(InputError, match="in its own units"):
        plan(OWN, "scaler=[robust,range]", "select=[scaler]", moves)


def test_a_worker_keeps_a_fold_and_its_kernels_only_for_the_same_scaler():
    planned = plan(OWN, "scaler=[robust,range]", "c=[1,2]")
    jobs, cache = [found.job(found.folds[0]) for found in planned.configurations], FoldCache()
    first, same, other, _ = (cache.fold(job, pickle.loads(planned.payloads[job.data])) for job in jobs)
    assert same.prepared is first.prepared and same.training.fitted_kernels is first.training.fitted_kernels
    assert other.training.fitted_kernels is not first.training.fitted_kernels
    assert abs(other.prepared.train.features).max() == pytest.approx(1)
    assert abs(first.prepared.train.features).max() == pytest.approx(3)


@pytest.mark.slow
def test_select_gives_the_rows_and_the_model_of_the_scaler_that_it_chose(lab, own, running):
    common = {"datasets": ["own.csv"], "formulations": ["svc"], "cluster": running, "refit": True}
    assert lab("run", lab.sweep(scaler=["range", "robust"], select=["scaler"], **common)).status == 0
    assert lab("run", lab.sweep(output="fixed", **common)).status == 0
    chosen, fixed = lab.table(), lab.table(output="fixed")
    assert set(chosen["select"]) == {"scaler=range|robust"} and set(chosen["selected"]) == {'{"scaler": "robust"}'}
    assert chosen[["key", "scaler", "accuracy"]].equals(fixed[["key", "scaler", "accuracy"]])
    model = pickle.loads((lab.folder / "out/model.pkl").read_bytes())
    assert model.predict(own).astype(int).tolist() == own["class"].tolist()


@pytest.mark.slow
def test_datasets_rank_together_and_scalers_compete_unless_rows_are_moved(lab, running):
    sweep = lab.sweep(datasets=["iris", "own.csv"], formulations=["svc", lab.counting()], cluster=running)
    assert "solved anew" not in lab("run", sweep).out
    summary = competitors(read_results(lab.folder / "out"))
    (ranking,) = rank_comparisons(summary)
    assert set(summary["scaler"]) == {"range", "robust"}
    assert (ranking.condition, ranking.methods, ranking.n_datasets) == ("", ["svc", "counting"], 2)

    both = ["datasets=[own.csv]", "formulations=[svc]", "scaler=[robust,range]"]
    lab("run", sweep, *both, "output=clean")
    assert marginbench.load("clean").compare("scaler=robust", "scaler=range")["difference"].item() > 0.2
    lab("run", sweep, *both, "output=noisy", "noise=0.1")
    assert competitors(read_results(lab.folder / "noisy"))["condition"].tolist() == ["scaler=robust", "scaler=range"]


@pytest.mark.slow
def test_a_folder_that_ran_under_range_is_told_of_the_default_once(lab, running):
    sweep = lab.sweep(datasets=["iris", "own.csv"], formulations=["svc"], cluster=running)
    for output in ("out", "earlier"):
        lab("run", sweep, "scaler=range", f"output={output}")
    told = [
        "The folder has own under scaler=range" in lab(*command).out
        for command in (["plan", sweep, "scaler=standard"], ["plan", sweep], ["run", sweep], ["plan", sweep])
    ]
    assert told == [False, True, True, False]
    lab("run", sweep, "keep_earlier=false")
    assert "scaler is range in one and robust in the other" in " ".join(lab("compare", "earlier", "out").out.split())
