"""What a user's classifier is given and how it is scored: its labels, its scores' columns, and its worst case."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer

from marginbench import InputError, RobustSVC
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families.classifier.expansion import our_estimator
from marginbench.tasks._families.classifier.family import ClassifierFamily
from marginbench.tasks._worker.job import Fold
from marginbench.tasks._worker.records import records_of
from marginbench.tasks._worker.runner import Runner

MINE = '''
import time

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from marginbench import RobustSVC


class Centroids:
    """Takes y for positions, and raises no error if it is not."""

    def fit(self, X, y):
        self.means = np.array([X[y == label].mean(axis=0) for label in range(y.max() + 1)])

    def decision_function(self, X):
        return -((X[:, None] - self.means) ** 2).sum(axis=2)

    def predict(self, X):
        return self.decision_function(X).argmax(axis=1)


class Positions(Centroids):
    def fit(self, X, y):
        self.means = np.array([X[y == label].mean(axis=0) for label in np.unique(y)])


class Labels(Positions):
    def fit(self, X, y):
        super().fit(X, y)
        self.seen = np.unique(y)

    def predict(self, X):
        return self.seen[super().predict(X)]


class Strict(LogisticRegression):
    """Like XGBoost."""

    def fit(self, X, y):
        if set(y) != set(range(len(set(y)))):
            raise ValueError("Invalid classes inferred from unique values of `y`")
        return super().fit(X, y)


class Slow(Positions):
    def fit(self, X, y):
        end = time.process_time() + 0.1
        while time.process_time() < end:
            super().fit(X, y)


class HiddenPairs:
    def fit(self, X, y):
        self.svc = SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)

    def predict(self, X):
        return self.svc.predict(X)

    def decision_function(self, X):
        return self.svc.decision_function(X)


class Inherited(RobustSVC):
    def fit(self, X, y):
        return super().fit(X, y)


class Doubling(RobustSVC):
    def predict(self, X):
        return super().predict(2 * X)
'''
LOGISTIC = {"_target_": "sklearn.linear_model.LogisticRegression"}
LINEAR = {"_target_": "sklearn.svm.SVC", "kernel": "linear"}
PAIRS = {**LINEAR, "decision_function_shape": "ovo"}
ROBUST = {"_target_": "marginbench.RobustSVC", "nu": 0.05, "tol": 1e-4}
SCALER = {"_target_": "sklearn.preprocessing.StandardScaler"}
LABELS = [(0, 1, 2), (1, 2, 3), (-1, 0, 1), (2, 10, 33), ("ash", "elm", "oak")]


@pytest.fixture
def planned(lab):
    (lab.folder / "mine.py").write_text(MINE)

    def plan(*formulations, **keys):
        named = [{"name": f"f{at}", **one} if isinstance(one, dict) else one for at, one in enumerate(formulations)]
        (sweep,) = compose([lab.sweep(formulations=named, **keys)])
        return make_plan(parse_settings(sweep))

    return plan


def blobs(labels, seed=0, counts=(20, 20, 20), spread=1.0):
    """A file of overlapping classes. The seed changes only the order of its rows."""
    classes = np.repeat(range(len(labels)), counts)
    features = np.random.default_rng(0).normal(np.eye(len(labels))[classes], spread)
    table = pd.DataFrame(features).add_prefix("x").assign(label=np.array(labels)[classes])
    table.sample(frac=1, random_state=seed).to_csv(name := f"{labels[0]}_{labels[-1]}_{seed}.csv", index=False)
    return name


def answers(plan, fold=None):
    for configuration in plan.configurations:
        job = configuration.job(fold or configuration.folds[0])
        yield job, Runner().run_or_raise(job, pickle.loads(plan.payloads[job.data]))


def rows(plan):
    return [records_of(job, answer)[0][1] for job, answer in answers(plan)]


def refits(plan):
    return [pickle.loads(answer.refitted) for _, answer in answers(plan, Fold(repeat=0, index=None))]


def keys(plan):
    return [configuration.job(configuration.folds[0]).key for configuration in plan.configurations]


@pytest.mark.slow
@pytest.mark.parametrize("labels", LABELS)
def test_a_class_weight_stays_with_its_class_in_any_order_of_the_rows(planned, labels):
    points, scores = pd.read_csv(blobs(labels)).drop(columns="label"), []
    weights = {"class_weight": {labels[1]: 100}}
    search = {"_target_": "sklearn.model_selection.GridSearchCV", "estimator": LOGISTIC, "cv": 2}
    search["param_grid"] = {"class_weight": [weights["class_weight"]]}
    for seed in range(4):
        entries = LOGISTIC | weights, {"_target_": "mine.Strict", **weights}, search
        for model in refits(planned(*entries, datasets=[blobs(labels, seed)])):
            assert np.mean(model.predict(points) == str(labels[1])) > 0.8
            assert (model.classes_[model.decision_function(points).argmax(axis=1)] == model.predict(points)).all()
            scores.append(model.decision_function(points))
    assert np.ptp(scores, axis=0).max() < 1e-3


@pytest.mark.parametrize("labels", [*LABELS, (-1, 1), (1, 2)])
def test_whole_numbers_arrive_as_they_are_unless_the_classifier_needs_positions(planned, labels):
    entries = [{"_target_": f"mine.{name}"} for name in ("Labels", "Centroids", "Positions")]
    plan = planned(*entries, LOGISTIC, datasets=[blobs(labels, 1, counts=20, spread=0.5)])
    as_they_are, _, _, logistic = (model.predictor.classifier for model in refits(plan))
    expected = [0, 1, 2] if isinstance(labels[0], str) else list(labels)
    assert as_they_are.seen.tolist() == logistic.classes_.tolist() == expected
    (found,) = {(row["accuracy"], row["roc_auc"]) for row in rows(plan)[:3]}
    assert found[1] > 0.75


def test_a_fit_that_is_thrown_away_counts_in_no_time(planned):
    (row,) = rows(planned({"_target_": "mine.Slow"}, datasets=[blobs((1, 2, 3))]))
    assert 0.09 < row["solve_seconds"] <= row["fit_seconds"] < 0.19


def test_weights_for_numbers_that_are_no_labels_go_by_the_sorted_classes(planned):
    (model,) = refits(planned(LOGISTIC | {"class_weight": {0: 1, 1: 1000}}, datasets=[blobs((1, 2), counts=20)]))
    assert set(model.predict(np.eye(2))) == {"2"}


@pytest.mark.parametrize(
    ("labels", "key", "weighted"),
    [(("1", "2", "other"), 1, "1"), (("1", "2", "other"), 2, "2"), (("maybe", "No", "yes"), False, "No")],
)
def test_a_key_that_yaml_reads_as_a_number_or_a_boolean_names_its_class(planned, labels, key, weighted):
    (model,) = refits(planned(LOGISTIC | {"class_weight": {key: 1e6}}, datasets=[blobs(labels, counts=20)]))
    assert set(model.predict(np.eye(3))) == {weighted}


def test_a_weight_for_no_class_is_refused_before_any_solve(planned):
    with pytest.raises(InputError, match=r"'mabye' \(did you mean 'maybe'"):
        planned(LOGISTIC | {"class_weight": {"mabye": 3}}, datasets=[blobs(("maybe", "no", "yes"))])


def test_a_functions_numbers_stay_though_it_names_them(planned):
    dataset = {"_target_": "sklearn.datasets.load_breast_cancer"}
    (model,) = refits(planned({"_target_": "sklearn.dummy.DummyClassifier", "strategy": "constant", "constant": 0},
                              datasets=[dataset]))  # fmt: skip
    assert model.predict(load_breast_cancer().data[:1]).tolist() == ["malignant"]


@pytest.mark.parametrize("target", [LOGISTIC["_target_"], "mine.Strict"])
def test_a_training_part_that_lacks_a_class_moves_no_weight(planned, target):
    table = pd.read_csv(blobs((0, 1, 2))).sort_values("label")
    table[table["label"] != 1][::2].to_csv("train.csv", index=False)
    table[1::2].to_csv("test.csv", index=False)
    entries = [{"_target_": target, "class_weight": weights} for weights in (None, {1: 1000}, {2: 1000})]
    plain, absent, last = rows(planned(*entries, datasets=[{"path": "train.csv", "test": "test.csv"}]))
    assert plain["confusion"] == absent["confusion"] != last["confusion"]


@pytest.mark.slow
def test_files_with_equal_codes_share_a_key_only_if_the_classifier_sees_the_same(planned):
    def key(labels, formulation=LOGISTIC):
        return keys(planned(formulation, datasets=[blobs(labels)]))[0]

    others = [(1, 2, 3), (2, 1, 0), (0, 2, 1)]
    assert key((0, 1, 2)) == key(("ash", "elm", "oak")) == key(("a", "b", "c"))
    assert len({key(labels) for labels in [(0, 1, 2), *others]}) == 4
    assert len({key(labels, "svc") for labels in [(0, 1, 2), *others]}) == 1
    oak = LOGISTIC | {"class_weight": {"oak": 3}}
    assert key(("ash", "elm", "oak"), oak) != key(("ash", "oak", "yew"), oak)


@pytest.mark.slow
def test_only_keys_that_may_stand_for_a_wrong_result_have_changed(planned, monkeypatch):
    def changed(*formulations, **settings):
        now = keys(planned(*formulations, **settings))
        with monkeypatch.context() as before:
            before.setattr(ClassifierFamily, "on_dataset", Family.on_dataset)
            return [new != old for new, old in zip(now, keys(planned(*formulations, **settings)), strict=True)]

    assert changed(LOGISTIC, LINEAR, ROBUST, "svc", datasets=["iris", "digits", "synthetic"]) == [False] * 12
    assert changed(LOGISTIC, "svc", datasets=["vehicle"]) == [True, False]
    assert changed(wrapped("RFE", PAIRS), {"_target_": "mine.HiddenPairs"}) == [True, True]
    assert changed(ROBUST, LOGISTIC, attack_radius=[0, 0.1]) == [False, True, False, False]


def wrapped(kind, inner):
    return {
        "RFE": {"_target_": "sklearn.feature_selection.RFE", "estimator": inner, "n_features_to_select": 9},
        "Pipeline": {"_target_": "sklearn.pipeline.Pipeline", "steps": [["scale", SCALER], ["last", inner]]},
        "search": {"_target_": "sklearn.model_selection.GridSearchCV", "estimator": inner, "param_grid": {}, "cv": 2},
    }[kind]


@pytest.mark.filterwarnings("ignore:Found n_features_to_select")
@pytest.mark.parametrize(("counts", "spread"), [(20, 0.1), (20, 3), ((50, 4, 4), 3), (10, 1)])
def test_scores_of_pairs_are_never_taken_for_scores_of_classes(planned, counts, spread):
    def nestings(svc):
        eliminating = wrapped("RFE", svc)
        return [svc, eliminating, wrapped("search", wrapped("Pipeline", eliminating))]

    data = [blobs((0, 1, 2, 3) if counts == 10 else (0, 1, 2), counts=counts, spread=spread)]
    assert not any("roc_auc" in row for row in rows(planned(*nestings(PAIRS), datasets=data)))
    selecting = {"_target_": "sklearn.pipeline.Pipeline", "steps": [["select", wrapped("RFE", PAIRS)], ["svc", LINEAR]]}
    if spread < 3:  # a model that predicts one class fits both readings
        assert all("roc_auc" in row for row in rows(planned(*nestings(LINEAR), selecting, datasets=data)))


def test_pairs_in_a_users_own_wrapper_guide_no_attack_and_are_not_saved(planned):
    plan = planned({"_target_": "mine.HiddenPairs"}, attack_radius=0.1)
    (row,), (model,) = rows(plan), refits(plan)
    assert row["attack"] == "labels" and "pairs of classes" in row["why_empty"]
    with pytest.raises(InputError, match="pairs of classes"):
        model.decision_function(np.ones((1, 4)))


@pytest.mark.parametrize("seed", range(3))
def test_our_estimators_get_the_bracket_of_their_formulations(planned, seed):
    mkl = {"_target_": "marginbench.MKLClassifier"}
    entries = (
        "robust_ipm",
        ROBUST,
        ROBUST | {"_target_": "mine.Inherited"},
        wrapped("search", ROBUST),
        "mkl_newton",
        mkl,
    )
    data = [blobs(LABELS[2 + seed], seed, spread=0.4)]
    plan = planned(*entries, datasets=data, scaler="range", attack_radius=0.25, metric="certified_accuracy")
    found = [(row["attack"], row["certified_accuracy"], row["attacked_accuracy"]) for row in rows(plan)]
    assert not any("has no bound" in note for note in plan.caveats)
    assert len(set(found[:4])) == len(set(found[4:])) == 1
    assert all(attack == "gradient" and 0 < certified <= attacked < 0.9 for attack, certified, attacked in found)


def test_a_class_of_weight_zero_leaves_the_others_their_bracket(planned):
    (row,) = rows(planned(ROBUST | {"class_weight": {"setosa": 0}}, attack_radius=0.1))
    assert 0.3 < row["certified_accuracy"] <= row["attacked_accuracy"] < row["accuracy"]


def test_there_is_no_bound_where_rows_or_answers_may_be_changed_on_the_way(planned):
    entries = wrapped("Pipeline", ROBUST), wrapped("search", wrapped("Pipeline", ROBUST)), {"_target_": "mine.Doubling"}
    plan = planned(*entries, attack_radius=0.1, metric="certified_accuracy")
    assert sum("has no bound" in note for note in plan.caveats) == 3
    assert [(row["attack"], row.get("certified_accuracy")) for row in rows(plan)] == [("scores", None)] * 3
    patched = RobustSVC()
    patched.predict = RobustSVC().predict
    assert our_estimator(patched) is our_estimator(RobustSVC(kernel="precomputed")) is None


def test_at_radius_zero_our_estimators_worst_case_is_their_accuracy(planned):
    (row,) = rows(planned(ROBUST))
    assert row["certified_accuracy"] == row["attacked_accuracy"] == row["accuracy"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_sizes_use_all_classes_unless_those_vary_or_are_set(planned):
    def classes(dataset, **sizes):
        plan = planned("svc", datasets=[dataset], sizes={"examples": [20, 40, 80], **sizes})
        return [row["n_classes"] for row in rows(plan)], " ".join(plan.datasets[dataset]["notes"])

    assert classes("vehicle", classes=[2, 3]) == ([4, 4, 4, 2, 3], "")
    assert classes("synthetic")[0] == [3, 3, 3]
    counts, notes = classes("vehicle", base={"classes": 3})
    assert counts == [3, 3, 3] and "only 3 of the 4 classes" in notes
    counts, notes = classes("letter")
    assert counts == [26, 26] and "leaves out 20" in notes
    with pytest.raises(InputError, match=r"20 examples of 26 classes.*sizes\.base\.classes"):
        classes("letter", examples=[20, 40])


def test_a_classifier_whose_get_params_fails_is_planned(lab):
    (lab.folder / "private.py").write_text(
        "from sklearn.base import BaseEstimator\n\nclass Model(BaseEstimator):\n"
        "    def __init__(self, k=1):\n        self._k = k\n"
        "    def fit(self, X, y):\n        return self\n"
        "    def predict(self, X):\n        return [0] * len(X)\n"
    )
    assert "2 to run" in lab("plan", lab.sweep(formulations=[{"_target_": "private.Model"}])).out
