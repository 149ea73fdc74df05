"""Log loss and Brier score, calibration, and verdicts by a metric of which lower is better."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.calibration import calibration_curve
from sklearn.datasets import load_wine
from sklearn.metrics import brier_score_loss, log_loss

import marginbench
from marginbench.tasks._declarations.measures import BRIER, LOG_LOSS
from marginbench.tasks._worker.calibration import fit_calibration
from marginbench.tasks._worker.predictions import Predictions

BAYES = {"name": "bayes", "_target_": "sklearn.naive_bayes.GaussianNB"}
PRIOR = {"name": "prior", "_target_": "sklearn.dummy.DummyClassifier"}


def write(name, rows, seed, classes=3, signal=1.5):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)) + signal * np.eye(3)[y], columns=list("abc"))
    frame.assign(label=np.array(["oak", "elm", "ash"])[y]).to_csv(name, index=False)
    return name


@pytest.mark.parametrize("seed", range(10))
def test_the_losses_are_scikit_learns(seed):
    rng, n_classes = np.random.default_rng(seed), 2 + seed % 3
    given, true = rng.dirichlet(np.ones(n_classes), 60), rng.integers(n_classes - seed % 2, size=60)
    given[:5] = np.eye(n_classes)[rng.integers(n_classes, size=5)]
    said = Predictions(rows=true, true=true, predicted=given.argmax(axis=1), probabilities=given)
    labels = range(n_classes)
    assert LOG_LOSS.value(said) == pytest.approx(log_loss(true, given, labels=labels), rel=1e-12)
    assert BRIER.value(said) == pytest.approx(brier_score_loss(true, given, labels=labels), rel=1e-12)
    _, rows, sums, hits = np.transpose(said.reliability)
    expected = calibration_curve(true == said.predicted, given.max(axis=1), n_bins=10)
    np.testing.assert_allclose([hits / rows, sums / rows], expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_calibration_finds_the_true_scale_and_bias(n_classes):
    rng = np.random.default_rng(n_classes)
    scores, bias = 100 * rng.normal(size=(20_000, n_classes)), np.linspace(-1, 1, n_classes)
    labels = (0.02 * scores + bias + rng.gumbel(size=scores.shape)).argmax(axis=1)
    found = fit_calibration(scores, labels, by_scores=True)
    assert found.scale == pytest.approx(0.02, rel=0.05)
    np.testing.assert_allclose(found.bias, bias, atol=0.1)


def test_separable_scores_are_not_taken_for_certain():
    found = fit_calibration(np.eye(2)[labels := np.arange(18) % 2], labels, by_scores=True)
    assert special.expit(found.scale) == pytest.approx(19 / 20, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_calibrating_adds_probabilities_and_changes_nothing_else(lab, running, classes):
    centroids = {"name": "bare", "_target_": "specimens.Majority"}
    keys = {"datasets": write("mine.csv", 150, 0, classes), "save": ["predictions", "models"], "cluster": running}
    sweep = lab.sweep(formulations=["robust_ipm", "mkl_newton", "svc", centroids, "logistic"], **keys)
    assert lab("run", sweep).status == 0
    plain = marginbench.load("out").results
    assert plain["log_loss"].notna().tolist() == [False] * 8 + [True] * 2
    assert plain["why_empty"][0] == "log_loss: it needs probabilities=true; brier: it needs probabilities=true"
    assert "(8 run now)" in lab("run", sweep, "probabilities=true", "keep_earlier=false").out
    done = marginbench.load("out")
    assert done.results.merge(plain, on=["formulation", "fold"]).eval("accuracy_x == accuracy_y").all()
    for row in done.results.itertuples():
        saved = done.predictions(row.key)
        given = saved.filter(like="probability_").to_numpy()
        assert row.log_loss == pytest.approx(log_loss(saved["true"], given))
        assert row.brier == pytest.approx(brier_score_loss(saved["true"], given, pos_label="oak"))
        assert row.log_loss < (1.1 if row.formulation == "bare" else 0.9) * np.log(classes)
        are_probabilities = row.formulation == "logistic" and classes > 2
        assert saved["is_probability"].tolist() == [pd.NA if row.formulation == "bare" else are_probabilities] * 75
        np.testing.assert_allclose(
            done.model(row.key).predict_proba(pd.read_csv("mine.csv").iloc[saved["row"], :3]), given, atol=1e-9
        )


@pytest.mark.slow
def test_calibration_sees_neither_the_test_labels_nor_a_models_own_rows(lab, running):
    write("train.csv", 120, 0, signal=0)
    test = pd.read_csv(write("test.csv", 200, 1, signal=0))
    test.assign(label=test["label"][::-1].to_numpy()).to_csv("other.csv", index=False)
    datasets = [{"name": name, "path": "train.csv", "test": f"{name}.csv"} for name in ("test", "other")]
    keys = {"formulations": "svc", "kernels": "rbf", "kappa": 0.1, "c": 1000, "probabilities": True}
    assert lab("run", lab.sweep(datasets=datasets, **keys, save="predictions", cluster=running)).status == 0
    done = marginbench.load("out")
    np.testing.assert_array_equal(*(done.predictions(key).filter(like="probability_") for key in done.results["key"]))
    assert done.results["log_loss"].max() < np.log(3) + 0.1  # though it fits its own rows perfectly


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["log_loss", "brier"])
def test_the_lowest_loss_is_chosen_ranked_first_and_refitted(lab, running, metric):
    keys = {"datasets": "wine", "formulations": [PRIOR, "svc"], "c": [1e-6, 10], "select": "c", "kernels": "linear"}
    sweep = lab.sweep(**keys, metric=metric, folds=5, refit=True, cluster=running)
    assert "set probabilities=true" in lab("run", sweep).err
    ran, done = lab("run", sweep, "probabilities=true"), marginbench.load("out")
    trials, (prior, svc) = done.trials, done.summary[metric]
    assert (trials.loc[trials["chosen"], "score"].tolist()) == trials.groupby("fold")["score"].min().tolist()
    (line,) = done.compare("svc", "prior").to_dict("records")
    assert (line["verdict"], line["difference"], svc < prior) == ("real", pytest.approx(svc - prior), True)
    shares = np.bincount(load_wine().target) / 178
    trivial = stats.entropy(shares) if metric == "log_loss" else 1 - shares @ shares
    answer = ran.out.partition("Best by")[2]
    assert [word in answer for word in ("wine  svc", f" {prior - svc:.3f} ", " real", f"({trivial:.3f})")] == [True] * 4
    model = pickle.loads((lab.folder / "out/model.pkl").read_bytes())
    assert model.predict_proba(load_wine().data).max(axis=1).mean() > 0.9


@pytest.mark.slow
def test_on_a_fixed_test_set_a_loss_has_students_interval_and_test(lab, running):
    dataset = {"path": write("train.csv", 60, 0), "test": write("test.csv", 80, 1)}
    keys = {"datasets": [dataset], "formulations": [BAYES, "logistic"], "metric": "log_loss", "save": "predictions"}
    assert lab("run", lab.sweep(**keys, cluster=running)).status == 0
    done = marginbench.load("out")
    bayes, logistic = (
        [-np.log(row[f"probability_{row['true']}"]) for row in done.predictions(key).to_dict("records")]
        for key in done.results["key"]
    )
    interval = stats.ttest_1samp(bayes, 0).confidence_interval()
    assert done.summary.loc[0, ["log_loss_low", "log_loss_high"]].tolist() == pytest.approx(list(interval), rel=1e-5)
    assert done.compare("bayes", "logistic")["p"][0] == pytest.approx(stats.ttest_rel(bayes, logistic).pvalue, rel=1e-4)


@pytest.mark.slow
def test_a_tiny_class_is_calibrated_and_an_inner_solve_without_the_metric_is_listed(lab, running):
    frame = pd.read_csv(write("mine.csv", 40, 0))
    frame.assign(label=["rare"] * 4 + ["usual"] * 36).to_csv("mine.csv", index=False)
    (lab.folder / "patchy.py").write_text(
        "from sklearn.dummy import DummyClassifier\n\nclass Patchy(DummyClassifier):\n"
        "    def predict_proba(self, X):\n        return super().predict_proba(X) * (1 + len(X) % 2)\n"
    )
    patchy = {"_target_": "patchy.Patchy", "_grid_": {"random_state": [0, 1]}}
    keys = {"datasets": "mine.csv", "formulations": ["svc", patchy], "probabilities": True, "metric": "brier"}
    ran = lab("run", lab.sweep(**keys, search={"budget": 2}, cluster=running))
    done = marginbench.load("out")
    assert done.trials["failed"].tolist() == [0] * 4 + [2] * 4  # two of the three inner folds have 7 rows
    assert done.trials["score"][:4].max() < 0.15
    assert "Patchy had 8 inner solves with nothing to choose by, on mine (8 gave no score)" in ran.out
    assert "4 of 6 inner solves gave no brier: predict_proba returned rows" in done.results["message"].iloc[-1]
