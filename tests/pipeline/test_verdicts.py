"""Verdicts and scores of whole sweeps on a user's files."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import marginbench
from marginbench.tasks._data.content import content_digest
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.sampling import subsample

NEIGHBOUR = {"_target_": "sklearn.neighbors.KNeighborsClassifier", "n_neighbors": 1}
# Without doubt it answers the first class. With it, it is right but for that share of the rows, all of that class.
GUESS = """
import numpy as np
from sklearn.neighbors import KNeighborsClassifier

class Guess:
    def __init__(self, doubt):
        self.doubt = doubt

    def fit(self, X, y):
        self.nearest = KNeighborsClassifier(1).fit(X, y)

    def predict(self, X):
        said, (first, second, *_) = self.nearest.predict(X), self.nearest.classes_
        if not self.doubt:
            return np.full(len(X), first)
        said[np.flatnonzero(said == first)[: round(self.doubt * len(X))]] = second
        return said
"""


def write(path, counts, spread=1.0, seed=0):
    labels = np.repeat(np.arange(len(counts)), counts)
    features = np.random.default_rng(seed).normal(labels[:, None], spread, (len(labels), 3))
    pd.DataFrame(features, columns=list("xyz")).assign(label=np.array(list("abc"))[labels]).to_csv(path, index=False)


@pytest.mark.slow
def test_the_tables_go_by_the_pooled_score_and_say_that_it_is_no_better_than_the_largest_class(lab):
    write("rare.csv", (24, 3, 3), spread=0.01)
    majority = {"name": "majority", "_target_": "sklearn.dummy.DummyClassifier"}
    ran = lab("run", lab.sweep(datasets=["rare.csv"], folds=10, metric="balanced_accuracy", formulations=[majority]))
    assert lab.table("summary").loc[0, ["balanced_accuracy", "largest_class_share"]].tolist() == pytest.approx(
        [1 / 3, 0.8]
    )
    said = " ".join(ran.out.split())
    assert "does not beat always answering the largest class on rare (33.3% against 33.3%)" in said


@pytest.mark.slow
def test_select_goes_by_the_pooled_score(lab):
    """Most inner folds hold only the large class, so the mean of their scores would choose to always answer that."""
    write("rare.csv", (60, 2, 2), spread=0.01)
    guess = {"name": "guess", "_target_": "guesses.Guess", "_grid_": {"doubt": [0.0, 0.3]}}
    (lab.folder / "guesses.py").write_text(GUESS)
    keys = {"holdout": 0.1, "inner_folds": 10, "select": ["doubt"], "metric": "balanced_accuracy"}
    assert lab("run", lab.sweep(datasets=["rare.csv"], formulations=[guess], **keys)).status == 0
    assert lab.table()["selected"].tolist() == ['{"doubt": 0.3}']


@pytest.mark.slow
def test_a_fixed_test_set_is_paired_by_its_rows(lab):
    write("train.csv", (30, 30, 30))
    write("test.csv", (20, 20, 20), seed=1)
    methods = [{"name": f"p{power}", **NEIGHBOUR, "p": power} for power in (1, 2)]
    data = {"path": "train.csv", "test": "test.csv"}
    keys = {"repeats": 3, "save": ["predictions"], "attack_radius": 0.05}
    assert lab("run", lab.sweep(datasets=[data], formulations=[*methods, "svc"], **keys)).status == 0
    sweep = marginbench.load("out")
    first_repeat = sweep.results.query("repeat == 0").set_index("formulation")["key"]
    a, b = (sweep.predictions(first_repeat[name]).eval("true == predicted") for name in ("p1", "svc"))
    (line,) = sweep.compare("p1", "svc").to_dict("records")
    assert line["difference"] == pytest.approx(a.mean() - b.mean())
    assert line["p"] == pytest.approx(stats.binomtest((a & ~b).sum(), (a ^ b).sum()).pvalue)
    assert sweep.compare("p1", "p2", equivalence=0.3)["verdict"].tolist() == ["equivalent"]
    assert sweep.compare("p1", "svc", metric="attacked_accuracy")["verdict"].tolist() == ["untested"]
    for metric in ("balanced_accuracy", "roc_auc", "attacked_accuracy"):
        (line,) = sweep.compare("p1", "p2", metric=metric).to_dict("records")
        assert -0.3 < line["low"] < line["difference"] < line["high"] < 0.3


@pytest.mark.slow
def test_report_takes_an_equivalence_and_refuses_one_that_is_no_share(lab):
    methods = [{"name": name, **NEIGHBOUR} for name in "ab"]
    assert " equivalent" in lab("run", lab.sweep(formulations=methods, folds=10, equivalence=0.1)).out
    assert " equivalent" not in lab("report", "out", "equivalence=null").out
    assert " equivalent" not in lab("report", "out", "equivalence=0.001").out
    assert " equivalent" in lab("report", "out", "equivalence=0.05").out
    for command in (["report", "out"], ["plan", "sweep.yaml"]):
        for value in ("1", "0", "5%"):
            ran = lab(*command, f"equivalence={value}")
            assert (ran.status, "equivalence must be a finite number above 0 and below 1" in ran.err) == (2, True)


@pytest.mark.parametrize("seed", range(5))
def test_a_table_has_one_content_in_any_order_and_in_any_sample(seed):
    rng = np.random.default_rng(seed)
    numbers, kinds, labels = rng.normal(size=(50, 9)), rng.integers(4, size=50), rng.integers(3, size=50)

    def dataset(order, labels=labels):
        features = np.column_stack([pd.factorize(kinds[order])[0], rng.permutation(numbers[order], axis=1)])
        names = {"name": "", "class_names": tuple("abc"), "feature_names": (), "categories": {0: tuple("wxyz")}}
        return Dataset(features=features, labels=pd.factorize(labels[order])[0], **names)

    rows = np.arange(50)
    same = [dataset(rows), dataset(rng.permutation(rows)), subsample(dataset(rows), 20)]
    others = [dataset(rows, rng.permutation(labels)), dataset(rows[1:])]
    assert [len(set(map(content_digest, some))) for some in (same, same + others)] == [1, 3]
    assert content_digest(replace(same[0], features=np.empty((50, 0)))) == ""
