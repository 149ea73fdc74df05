"""Leaks in a whole sweep: copied rows, a column that gives the label away, and groups in a user's own search."""

import pickle

import numpy as np
import pandas as pd
import pytest

from marginbench import InputError
from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._outputs.html.provenance import provenance_section
from marginbench._plan.plan import make_plan
from marginbench._store.ledger import read_results
from marginbench.tasks._worker.job import Fold, InnerFold
from marginbench.tasks._worker.runner import Runner

MINE = """
from sklearn.dummy import DummyClassifier


class Grouped(DummyClassifier):
    def fit(self, X, y, groups):
        assert len(set(zip(X[:, 0], groups, strict=True))) == len(set(X[:, 0])) == len(set(groups))
        return super().fit(X, y)
"""
NEAREST = {"name": "nearest", "_target_": "sklearn.neighbors.KNeighborsClassifier", "n_neighbors": 1}
LINEAR = {"_target_": "sklearn.svm.SVC", "kernel": "linear"}
BY_GROUP = {"_target_": "sklearn.model_selection.GroupKFold", "n_splits": 2}
GROUPED = {"path": "patients.csv", "groups": "patient"}


def search(estimator, **keys):
    return {"_target_": "sklearn.model_selection.GridSearchCV", "estimator": estimator, "param_grid": {}, **keys}


def pipeline(*steps):
    return {"_target_": "sklearn.pipeline.Pipeline", "steps": [[f"s{at}", step] for at, step in enumerate(steps)]}


@pytest.fixture
def planned(lab):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(60, 4))).add_prefix("x").assign(label=["ash", "elm", "oak"] * 20)
    noise.to_csv("noise.csv", index=False)
    pd.concat([noise] * 3).to_csv("copied.csv", index=False)
    noise.assign(x0=rng.normal(size=60)).to_csv("test.csv", index=False)
    noise.assign(x2=np.arange(60) % 3 * 10 + noise["x2"]).to_csv("leaky.csv", index=False)
    noise.assign(x0=noise["x0"].to_numpy()[:15].repeat(4), patient=np.arange(60) // 4).to_csv(
        "patients.csv", index=False
    )
    (lab.folder / "mine.py").write_text(MINE)

    def planned(dataset, formulation=NEAREST, **keys):
        formulation = {"name": "mine", **formulation} if isinstance(formulation, dict) else formulation
        (sweep,) = compose([lab.sweep(datasets=[dataset], formulations=[formulation], **keys)])
        return make_plan(parse_settings(sweep))

    return planned


@pytest.mark.parametrize(
    ("dataset", "keys", "changes"),
    [
        ({"path": "noise.csv"}, {}, False),
        ({"path": "copied.csv"}, {}, True),
        ({"path": "copied.csv", "copies": "apart"}, {}, False),
        ({"path": "copied.csv", "copies": "together"}, {}, False),
        ({"path": "copied.csv"}, {"sizes": {"examples": [20, 40]}}, False),
        ({"path": "copied.csv", "test": "test.csv"}, {}, False),
        ({"path": "copied.csv", "test": "test.csv"}, {"c": [1, 2], "select": ["c"]}, True),
        ({"path": "test.csv", "test": "copied.csv"}, {}, True),
    ],
)
def test_keys_change_only_where_copies_change_a_result(planned, dataset, keys, changes):
    apart, together = (planned(dataset, "svc", copies=way, **keys).configurations[0] for way in ("apart", "together"))
    assert (apart.protocol.key_part != together.protocol.key_part) == changes


@pytest.mark.slow
def test_copies_inflate_no_score_and_a_telling_column_is_named(lab, planned, running):
    datasets = ["copied.csv", "leaky.csv", "noise.csv", {"name": "apart", "path": "copied.csv", "copies": "apart"}]
    ran = lab("run", lab.sweep(datasets=datasets, formulations=[NEAREST], folds=5, cluster=running))
    scores = lab.table("summary").set_index("dataset")["accuracy"]
    assert scores["copied"] < 0.5 and scores["apart"] > 0.9
    assert ran.out.count("alone matches") == 1 and "On leaky, the column 'x2' alone matches" in ran.out
    (lab.folder / "leaky.csv").unlink()
    assert "alone matches the best method (macro F1 100.0%" in lab("report", "out", "metric=f1_macro").out
    [datasets, *_] = provenance_section(read_results(lab.folder / "out")).blocks
    assert {row["dataset"]: row["best single column"] for row in datasets.rows}["leaky"] == "x2: accuracy 100.0%"


@pytest.mark.parametrize(
    "entry",
    [
        search(LINEAR, cv=BY_GROUP),
        pipeline("passthrough", pipeline(search(LINEAR, cv=BY_GROUP))),
        search(
            pipeline({"_target_": "sklearn.feature_selection.RFECV", "estimator": LINEAR, "cv": BY_GROUP}, LINEAR), cv=2
        ),
        {"_target_": "mine.Grouped"},
        search(pipeline({"_target_": "mine.Grouped"}), cv=BY_GROUP, error_score="raise"),
    ],
)
def test_a_classifier_gets_the_groups_of_its_rows_or_is_refused(planned, entry):
    plan = planned(GROUPED, entry, class_weight="balanced")
    for fold in (Fold(repeat=0, index=1), Fold(repeat=0, index=0, inner=InnerFold(3, 1)), Fold(repeat=0, index=None)):
        job = plan.configurations[0].job(fold)
        assert Runner().run_or_raise(job, pickle.loads(plan.payloads[job.data])).has_model
    with pytest.raises(InputError, match=r"'mine': Group\w+ needs groups, but dataset 'noise' has none.*select"):
        planned("noise.csv", entry)
    with pytest.raises(InputError, match="sizes has none"):
        planned(GROUPED, entry, sizes={"examples": [20, 40]})


@pytest.mark.parametrize(
    "entry",
    [
        {"_target_": "sklearn.calibration.CalibratedClassifierCV", "cv": BY_GROUP},
        {"_target_": "sklearn.multiclass.OneVsRestClassifier", "estimator": search(LINEAR, cv=BY_GROUP)},
        search({"_target_": "mine.Grouped"}),
    ],
)
def test_a_part_that_groups_cannot_reach_is_refused(planned, entry):
    with pytest.raises(InputError, match=r"needs groups, but they reach only.*select"):
        planned(GROUPED, entry)
