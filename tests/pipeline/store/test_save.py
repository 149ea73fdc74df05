"""``save`` keeps predictions and models that agree with the results, and ``status`` follows a sweep."""

import re
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from dask.utils import parse_bytes
from sklearn import metrics
from sklearn.datasets import load_wine

import marginbench
from marginbench import InputError

BOTH = ["predictions", "models"]
LOGISTIC = {"name": "logistic", "_target_": "sklearn.linear_model.LogisticRegression"}


def files(lab):
    return sorted(path for path in (lab.folder / "out/saved").glob("*/[!.]*"))


def write_table(lab, names, rows=90):
    """Classes that are not in sorted order, the last with a single row, and a column of categories."""
    rng = np.random.default_rng(0)
    codes = (
        np.append(rng.integers(len(names) - 1, size=rows - 1), len(names) - 1)
        if len(names) > 2
        else np.arange(rows) % 2
    )
    table = pd.DataFrame(
        {"size": rng.normal(codes), "colour": rng.choice(["red", "blue"], rows), "weight": rng.normal(size=rows)}
    )
    table.assign(label=np.array(names)[codes]).to_csv(lab.folder / "mine.csv", index=False)
    return pd.read_csv(lab.folder / "mine.csv")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize("names", [["z", "b"], ["z", "b", "m", "rare"]])
def test_predictions_and_models_give_the_rows_measures(lab, running, names):
    table = write_table(lab, names)
    keys = {"formulations": ["robust_ipm", "mkl_newton", "svc", LOGISTIC], "r_a": [0.9, 1], "save": BOTH, "folds": 3}
    assert lab("run", lab.sweep(datasets=[{"path": "mine.csv", "rows": 70}], cluster=running, **keys)).status == 0
    sweep = marginbench.load("out")
    everything = sweep.predictions()
    scored, likely = ([f"{kind}_{name}" for name in sorted(names)] for kind in ("score", "probability"))
    assert list(everything) == ["key", "row", "true", "predicted", *scored, "is_probability", *likely]
    assert len(everything) == 70 * len(sweep.summary)
    for row in sweep.results.itertuples():
        own, model = everything[everything["key"] == row.key], sweep.model(row.key)
        true, predicted, raw = own["true"], own["predicted"], table.iloc[own["row"]]
        assert true.tolist() == raw["label"].tolist()
        assert predicted.tolist() == model.predict(raw).tolist()
        scores = own[[f"score_{name}" for name in model.classes_]].to_numpy()
        assert model.decision_function(raw) == pytest.approx(
            np.diff(scores)[:, 0] if len(names) == 2 else scores, abs=1e-8
        )
        assert row.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(true, predicted))
        assert row.f1_macro == pytest.approx(metrics.f1_score(true, predicted, average="macro"))
        assert row.matthews_corrcoef == pytest.approx(metrics.matthews_corrcoef(true, predicted))
        areas = [metrics.roc_auc_score(true == name, own[f"score_{name}"].fillna(0)) for name in true.unique()]
        assert row.roc_auc == pytest.approx(np.mean(areas))
    assert everything.drop(columns=likely).isna().any(axis=None) == ("rare" in names)


@pytest.mark.slow
def test_renamed_classes_and_columns_need_no_new_solve(lab, running):
    sweep = lab.sweep(datasets="mine.csv", formulations=[LOGISTIC], save=BOTH, cluster=running)
    write_table(lab, ["z", "b"])
    lab("run", sweep)
    table = write_table(lab, ["yes", "no"]).rename(columns={"size": "height"})
    table.to_csv(lab.folder / "mine.csv", index=False)
    assert "(0 run now)" in lab("run", sweep).out
    done = marginbench.load("out")
    rows = done.predictions(key := done.results["key"][0])
    assert rows["true"].tolist() == table["label"][rows["row"]].tolist()
    assert rows["predicted"].tolist() == done.model(key).predict(table.iloc[rows["row"]]).tolist()


@pytest.mark.slow
def test_asking_later_solves_only_what_lacks_the_files(lab, running):
    entry = lab.counting(_grid_={"seconds": [0, 1e-9]})
    sweep = lab.sweep(formulations=[entry], select="seconds", inner_folds=2, cluster=running)
    lab("run", sweep)
    with pytest.raises(InputError, match=r"save=\[predictions\] keeps them"):
        marginbench.load("out").predictions()
    assert "8 done, 2 to run" in lab("plan", sweep, "save=predictions").out
    for save, fits in (
        ("predictions", 12),
        ("predictions", 12),
        ("[]", 12),
        ("models", 14),
        (f"[{','.join(BOTH)}]", 14),
    ):
        assert (lab("run", sweep, f"save={save}").status, len(lab.fits())) == (0, fits)
    done = marginbench.load("out")
    assert done.predictions()["row"].sort_values().tolist() == list(range(150))

    damaged = next(path for path in files(lab) if path.read_bytes().startswith(b"PK"))
    damaged.write_bytes(damaged.read_bytes()[::-1])
    with pytest.raises(InputError, match="missing or damaged"):
        done.predictions()
    damaged.write_bytes(b"")
    assert "(1 run now)" in lab("run", sweep, "save=predictions").out
    assert len(marginbench.load("out").predictions()) == 150


@pytest.mark.slow
def test_a_result_stands_when_solving_it_again_for_its_files_fails(lab, running):
    (cured := lab.folder / "cured").touch()
    sweep = lab.sweep(formulations=[lab.faulty("divide", unless=str(cured))], cluster=running)
    lab("run", sweep)
    before = lab.table()
    cured.unlink()
    ran = lab("run", sweep, "save=models")
    assert (ran.status, "their earlier results stand" in ran.out) == (1, True)
    assert lab.table().equals(before)


@pytest.mark.slow
def test_a_users_model_loads_without_its_file_and_one_that_cannot_be_pickled_keeps_its_result(lab, running):
    (lab.folder / "locked.py").write_text(
        "import threading\nfrom specimens import Majority\n\nclass Locked(Majority):\n"
        "    def fit(self, X, y):\n        self.lock = threading.Lock()\n        super().fit(X, y)\n"
    )
    sweep = lab.sweep(
        datasets="wine", formulations=[lab.counting(), {"_target_": "locked.Locked"}], save=BOTH, cluster=running
    )
    assert lab("run", sweep).status == 0
    assert "(0 run now)" in lab("run", sweep).out
    (lab.folder / "specimens.py").unlink()
    del sys.modules["specimens"]
    done = marginbench.load("out")
    first, *_, last = done.results["key"]
    assert done.model(first).predict(load_wine().data[:1]).tolist() == ["class_1"]
    assert len(done.predictions(last)) == 89
    for key, message in (
        (last, "the model was not saved: TypeError"),
        ("f00d", "no fold-solve"),
        ([1], "no fold-solve"),
    ):
        with pytest.raises(InputError, match=message):
            done.model(key)
    with pytest.raises(InputError, match="neither decision_function nor predict_proba"):
        done.model(first).decision_function(load_wine().data[:1])


def test_rules_for_ties_share_a_model_and_keep_their_own_predictions(lab, running):
    keys = {"datasets": "glass", "formulations": "robust_ipm", "radius": 3, "ties": ["correct", "wrong"], "save": BOTH}
    lab("run", lab.sweep(**keys, cluster=running))
    done = marginbench.load("out")
    hits = done.predictions().eval("hit = true == predicted").groupby("key")["hit"].mean()
    assert hits[done.results["key"]].tolist() == pytest.approx(done.results["accuracy"].tolist())
    assert (done.summary["accuracy"].nunique(), len(files(lab))) == (2, 6)


@pytest.mark.slow
@pytest.mark.parametrize("formulation", ["robust_ipm", "mkl_newton", "svc"])
@pytest.mark.parametrize("kind", BOTH)
def test_plan_estimates_the_size(lab, running, kind, formulation):
    sweep = lab.sweep(datasets="vehicle", formulations=formulation, save=kind, cluster=running)
    estimate = parse_bytes(re.search(rf"Saved {kind} will take about (.*)\.$", lab("plan", sweep).out, re.M)[1])
    lab("run", sweep)
    assert estimate == pytest.approx(sum(path.stat().st_size for path in files(lab)), rel=0.25)


@pytest.mark.slow
def test_the_drivers_memory_does_not_grow_with_the_saved_models(lab, running):
    (lab.folder / "heavy.py").write_text(
        "import numpy as np\nfrom specimens import Majority\n\nclass Heavy(Majority):\n"
        "    def fit(self, X, y):\n        self.load = np.random.random(250_000)\n        super().fit(X, y)\n"
    )
    sweep = lab.sweep(formulations=[{"_target_": "heavy.Heavy"}], save="models", folds=50, repeats=2, cluster=running)
    lab("run", sweep, "folds=2", "output=warm")
    tracemalloc.start()
    try:
        assert lab("run", sweep).status == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < sum(path.stat().st_size for path in files(lab)) / 4


@pytest.mark.slow
def test_status_follows_a_sweep_and_a_kill_loses_no_file_of_a_result(lab, running, wait):
    entries = [lab.counting(_grid_={"seconds": [0.1, 0.11]}), lab.faulty("divide")]
    sweep = lab.sweep(formulations=entries, select="seconds", inner_folds=2, folds=12, save=BOTH, cluster=running)
    assert lab("status", "out").status == 2
    driver = lab.start("run", sweep)
    shown = wait(lambda: "Time left: about" in (out := lab("status", "out").out) and out)
    done, failed, left = map(int, re.search(r"72 fold-solves: (\d+) done, (\d+) failed, (\d+) left", shown).groups())
    assert ("out: running" in shown, done + failed + left, done > 0, left > 0) == (True, 72, True, True)

    wait(lambda: marginbench.load("out").results["accuracy"].notna().any())
    driver.kill()
    driver.wait()
    killed = marginbench.load("out")
    keys = killed.results.dropna(subset="accuracy")["key"]
    assert set(killed.predictions()["key"]) == set(keys)
    assert all(killed.model(key).classes_.size == 3 for key in keys)
    assert "running" not in lab("status", "out").out

    lab("run", sweep)
    assert "out: finished\n72 fold-solves: 60 done, 12 failed, 0 left" in lab("status", "out").out
    assert len(marginbench.load("out").predictions()) == 150


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_with_two_classes_and_probabilities_that_round_to_1_roc_auc_is_scikit_learns(lab, running, names):
    rng, codes = np.random.default_rng(0), np.arange(120) % 2
    copies = rng.normal(codes)[:, None] + rng.normal(0, 0.01, (120, 60))  # which make naive Bayes overconfident
    pd.DataFrame(copies).add_prefix("x").assign(label=np.array([*names])[codes]).to_csv("mine.csv", index=False)
    bayes = {"_target_": "sklearn.naive_bayes.GaussianNB"}
    lab("run", lab.sweep(datasets="mine.csv", formulations=[bayes], save="predictions", cluster=running))
    done = marginbench.load("out")
    for row in done.results.itertuples():
        said = done.predictions(row.key)
        assert row.roc_auc == pytest.approx(metrics.roc_auc_score(said["true"], said["score_b"]))
    assert (done.predictions()[["score_a", "score_b"]] == 1).any(axis=None)
