import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from marginbench.tasks._common.catalog import catalog
from marginbench.tasks._data.folds import Split, split_rows
from marginbench.tasks._data.load import load_dataset
from marginbench.tasks._data.spec import parse_dataset

MEASURED = ["key", "status", "accuracy", "certified_accuracy", "attacked_accuracy", "objective", "kernel_weights"]


def write_csv(path, features, labels):
    frame = pd.DataFrame(features).add_prefix("x").assign(species=labels)
    frame.to_csv(path, index=False)
    return frame


@pytest.mark.slow
def test_formulations_of_one_problem_agree(lab, running):
    sweep = lab.sweep(
        datasets=[{"name": "iris", "rows": 36}],
        formulations=list(catalog("formulations")),
        kernels=[{"name": "three", "type": "rbf", "kappa": [0.5, 2, 8]}],
        noise=0.1,
        radius=["noise", 0],
        r_a=0.95,
        cluster=running,
    )
    assert lab("run", sweep).status == 0
    rows = lab.table()
    solved = rows[rows["formulation"] != "svc"]
    assert set(solved["status"]) == {"solved"}
    assert (solved["gap"] <= solved["tol"]).all()
    problems = solved.groupby("problem")["objective"]
    assert sorted(problems.size()) == [2, 2, 4, 4, 6, 6, 8, 8]
    assert (problems.max() / problems.min() - 1).max() < 1.1e-3
    assert set(rows["threads"]) == {1}
    robust = rows[rows["family"] == "robust"]
    assert (robust["certified_accuracy"] <= robust["attacked_accuracy"]).all()
    assert (robust["attacked_accuracy"] <= robust["accuracy"]).all()
    for text in rows.loc[rows["family"] == "mkl", "kernel_weights"]:
        weights = json.loads(text)
        assert len(weights) == 3
        assert min(weights.values()) >= 0
        assert sum(weights.values()) == pytest.approx(1)


@pytest.mark.slow
def test_the_baseline_scores_as_scikit_learn_does(lab, running):
    kernel = {"type": "rbf", "kappa": 2}
    assert (
        lab("run", lab.sweep(datasets="wine", formulations="svc", kernels=kernel, folds=5, cluster=running)).status == 0
    )
    x, y = load_wine(return_X_y=True)
    expected = []
    for train, test in split_rows(
        load_dataset(parse_dataset("wine", folder=lab.folder)), Split(folds=5), seed=0, repeat=0
    ):
        scaled = MinMaxScaler((-1, 1)).fit(x[train]).transform(x)
        expected.append(SVC(gamma=0.5).fit(scaled[train], y[train]).score(scaled[test], y[test]))
    assert lab.table()["accuracy"].tolist() == pytest.approx(expected)
    assert lab.table("summary")["accuracy"].item() == pytest.approx(np.mean(expected))


@pytest.mark.slow
def test_results_do_not_depend_on_the_workers(lab, running):
    formulations = ["robust_ipm", "mkl_newton", {"_target_": "specimens.Guesser"}]
    sweep = lab.sweep(
        datasets=["iris", "synthetic"], formulations=formulations, noise=[0, 0.3], r_a=[0.7, 0.99], repeats=2
    )
    assert lab("run", sweep, f"cluster.address='{running['address']}'").status == 0
    assert lab("run", sweep, "cluster.workers=1", "output=one").status == 0
    pd.testing.assert_frame_equal(lab.table()[MEASURED], lab.table(output="one")[MEASURED], rtol=1e-9)
    assert lab.table()["key"].is_unique


@pytest.mark.slow
def test_a_class_absent_from_training_counts_as_wrong(lab, running):
    rng = np.random.default_rng(0)
    labels = np.repeat(["=a", "[b]", "c", "d"], [50, 50, 2, 1])
    write_csv(
        "odd.csv", rng.normal(size=(103, 2)) + 50 * np.eye(4)[np.unique(labels, return_inverse=True)[1]][:, :2], labels
    )
    ran = lab("run", lab.sweep(datasets=["odd.csv"], folds=5, cluster=running))
    assert ran.status == 0
    assert ran.out.index("'d' (1)") < ran.out.index("solving")
    lacking = lab.table().query("n_classes == 3")
    assert len(lacking) == 3
    assert (lacking["accuracy"] <= 1 - 1 / lacking["n_test"] + 1e-9).all()


def test_ties_can_be_counted_three_ways(lab, running):
    solver = {"_target_": "specimens.zero_model", "family": "robust"}
    sweep = lab.sweep(formulations=[solver], ties=["lowest", "correct", "wrong"], attack_radius=0.5, cluster=running)
    assert lab("run", sweep).status == 0
    for name in ("accuracy", "certified_accuracy", "attacked_accuracy"):  # no move changes a constant model
        assert lab.table("summary")[name].tolist() == pytest.approx([1 / 3, 1, 0])
    columns = ["status", "fused_pairs", "tied", "never_predicted"]
    assert lab.table()[columns].drop_duplicates().values.tolist() == [["uncertified", 3, 75, 2]]


def test_a_hard_margin_on_overlapping_classes_is_infeasible(lab, running):
    sweep = lab.sweep(datasets="glass", formulations="robust_ipm", nu=1, kernels="linear", cluster=running)
    assert lab("run", sweep).status == 1
    assert set(lab.table()["status"]) == {"infeasible"}


@pytest.mark.slow
def test_selection_is_the_same_from_features_and_from_their_kernel(lab, running):
    x, y = load_iris(return_X_y=True)
    write_csv("flowers.csv", x, y)
    np.save("gram.npy", np.exp(-((x[:, None] - x) ** 2).sum(axis=2) / 2))
    sweep = lab.sweep(
        datasets=["flowers.csv"],
        formulations=["mkl_newton", "svc"],
        kernels=[{"name": "features", "type": "rbf", "kappa": 2}, {"name": "stored", "path": "gram.npy"}],
        feature_scaling="none",
        c=[1e-4, 1, 30],
        select=["c"],
        folds=3,
        cluster=running,
    )
    assert "120 fold-solves in 4 configurations" in lab("plan", sweep).out
    assert lab("run", sweep).status == 0
    rows = lab.table()
    features, stored = (
        rows.loc[rows["kernel"] == name, ["c", "confusion"]].values.tolist() for name in ("features", "stored")
    )
    assert len(rows) == 12
    assert features == stored
    assert [json.loads(text)["c"] for text in rows["selected"]] == rows["c"].tolist()
    assert "120 done, 0 to run" in lab("plan", sweep).out


@pytest.mark.slow
def test_selection_never_sees_the_test_rows(lab, running):
    x, y = load_iris(return_X_y=True)
    write_csv("train.csv", x[::2], y[::2])
    write_csv("true.csv", x[1::2], y[1::2])
    write_csv("false.csv", 9 * x[1:99:2], y[::-1][1:99:2])
    datasets = [{"name": name, "path": "train.csv", "test": f"{name}.csv"} for name in ("true", "false")]
    keys = {"noise": 0.1, "kappa": [0.01, 2, 500], "nu": [0.05, 0.9], "select": ["kappa", "nu"]}
    assert lab("run", lab.sweep(datasets=datasets, formulations="robust_ipm", cluster=running, **keys)).status == 0
    true, false = lab.table().to_dict("records")
    assert (true["selected"], true["objective"]) == (false["selected"], false["objective"])
    assert true["accuracy"] > 0.85 > 0.5 > false["accuracy"]


@pytest.mark.slow
def test_selection_on_shuffled_labels_stays_at_chance(lab, running):
    rng = np.random.default_rng(0)
    write_csv("shuffled.csv", rng.normal(size=(300, 4)), rng.permutation(np.repeat(list("abc"), 100)))
    keys = {"c": [0.1, 10, 1000], "kappa": [0.01, 0.3, 3], "select": ["c", "kappa"], "kernels": "rbf", "folds": 5}
    assert lab("run", lab.sweep(datasets=["shuffled.csv"], formulations="svc", cluster=running, **keys)).status == 0
    assert abs(lab.table("summary")["accuracy"].item() - 1 / 3) < 0.08


@pytest.mark.slow
@pytest.mark.parametrize(
    "formulation", ["robust_ipm", "mkl_newton", "svc", {"_target_": "sklearn.naive_bayes.GaussianNB"}]
)
def test_the_best_configuration_is_refitted_and_predicts_from_raw_rows(lab, running, formulation):
    x, y = load_wine(return_X_y=True)
    frame = write_csv("wine.csv", x, np.array(["red", "white", "pink"])[y])
    keys = {"noise": [3, 0], "c": [1, 10], "select": "c", "refit": True}
    assert lab("run", lab.sweep(datasets=["wine.csv"], formulations=[formulation], cluster=running, **keys)).status == 0
    assert json.loads((lab.folder / "out/model.json").read_text())["settings"]["noise"] == 0
    model = pickle.loads((lab.folder / "out/model.pkl").read_bytes())
    assert np.mean(model.predict(frame.iloc[:, -2::-1]) == frame["species"]) > 0.95


@pytest.mark.slow
def test_known_exponents_come_back_and_predict_a_larger_sweep(lab, running):
    burners = [{"name": f"n{power}", "_target_": "specimens.Burner", "power": power} for power in (1, 2, 3)]
    sweep = lab.sweep(
        datasets=None, formulations=burners, sizes={"examples": [40, 57, 80, 113, 160]}, repeats=3, cluster=running
    )
    assert lab("run", sweep).status == 0
    exponents = lab.table("exponents").set_index("formulation")
    assert exponents["exponent"].to_dict() == pytest.approx({"n1": 1, "n2": 2, "n3": 3}, abs=0.1)
    assert set(exponents["points"]) == {15}
    line = next(line for line in lab("plan", sweep, "sizes.examples=[1600]").out.splitlines() if line.startswith("n2"))
    ends = re.search(r" ([\d.]+ s|[\d:]+) to ([\d.]+ s|[\d:]+) ", line).groups()
    low, high = (pd.Timedelta(end).total_seconds() for end in ends)
    assert 12 < low < 120 < high  # 3 repeats of 0.4 s * 10^2


@pytest.mark.slow
def test_multirun_shares_one_cluster_and_one_folder(lab):
    ran = lab("run", lab.sweep(formulations=[lab.counting()], cluster={"workers": 1}), "--multirun", "seed=0,1")
    assert (ran.status, ran.out.count("Dask dashboard: http://127.0.0.1")) == (0, 1)
    assert lab.table()["seed"].tolist() == [0, 0, 1, 1]
    assert len({pid for pid, *_ in lab.fits()}) == 1
    assert not {"outputs", "multirun"} & {path.name for path in lab.folder.iterdir()}


@pytest.mark.slow
def test_failed_inner_solves_show_in_their_folds_row(lab, running):
    solvers = [
        {"name": f"from{least}", "_target_": "specimens.picky", "family": "robust", "least": least}
        for least in (0.2, 1)
    ]
    sweep = lab.sweep(formulations=solvers, nu=[0.1, 0.5], select="nu", holdout=0.2, cluster=running)
    assert lab("run", sweep).status == 1
    some, every = lab.table().to_dict("records")
    assert (some["status"], some["nu"], "3 of 6 inner solves" in some["message"]) == ("uncertified", 0.5, True)
    assert (every["status"], np.isnan(every["accuracy"]), "nu is too small" in every["message"]) == (
        "error",
        True,
        True,
    )
    assert "nu is too small" in lab("rerun", "out", every["key"]).err


def test_a_solver_cannot_change_the_problem_that_it_is_judged_on(lab, running):
    solvers = [{"name": family, "_target_": "specimens.meddling", "family": family} for family in ("robust", "mkl")]
    assert lab("run", lab.sweep(formulations=solvers, cluster=running)).status == 1
    assert lab.table()["message"].str.contains("read-only").tolist() == [True] * 4
