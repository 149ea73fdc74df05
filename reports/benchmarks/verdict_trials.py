"""Simulated sweeps whose truth is known: new data, the product's splits, real fits, and the product's verdicts.

Every method is one learner on its own view of the same rows. The views are alike in distribution, so the methods are
exactly equal, unless the first is given classes that lie further apart. That makes it the one best method.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.spatial.distance import cdist

from marginbench._analysis.comparisons import PairedComparison, comparable, paired_comparisons, with_conditions
from marginbench._analysis.summary import summarize_for_metric
from marginbench._store.columns import FIXED_TEST
from marginbench._store.results import Results, configurations_frame, row_table
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.folds import Split, split_rows
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._families.registry import FAMILIES
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worker.records import compute_measures
from marginbench.tasks._worker.row_outcomes import RowOutcomes

BEST = "m0"
SEPARATION = 1.8  # of each class's mean from the origin, in standard deviations, which scores about 80%
GROUP_SPREAD = 0.6  # of the offset that a group adds to all its rows
CALIBRATION_FITS, CALIBRATION_ROWS = 300, 1500


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A kind of sweep.

    Attributes:
        learner: ``centroid``, which is stable; ``neighbour``, the nearest one, which is not; or ``seeded``, the
            centroids of a random twentieth of the training rows, so that repeats differ.
        likeness: The correlation of two methods' features. Near 1 they are near copies.
        copies: How often each method is listed, with identical predictions.
        test_share: If above 0, the share of the rows that are a fixed test set.
        margin: The sweep's ``equivalence``, and the best method's true lead where it has one.
    """

    name: str
    rows: int = 300
    methods: int = 2
    learner: str = "centroid"
    likeness: float = 0.8
    copies: int = 1
    shares: tuple[float, ...] = (1 / 3, 1 / 3, 1 / 3)
    groups: int = 0
    split: Split = Split()  # noqa: RUF009
    repeats: int = 1
    test_share: float = 0.0
    metric: str = "accuracy"
    margin: float = 0.08


@dataclass(frozen=True, kw_only=True)
class Trials:
    """The summary of many sweeps, each as a dataset of its own, and each one's comparison."""

    summary: pd.DataFrame
    comparisons: list[PairedComparison]


def simulate(scenario: Scenario, trials: int, *, with_lead: bool, seed: int = 0) -> Trials:
    """Sweeps of equal methods, or ``with_lead`` of one that is truly ahead of all the others by the margin."""
    rng = np.random.default_rng([seed, with_lead])
    separation = _separation_for_lead(scenario) if with_lead else SEPARATION
    planned: dict[str, dict[str, Any]] = {}

    def rows() -> Iterator[dict[str, Any]]:
        for trial in range(trials):
            for row in _sweep(scenario, separation, rng):
                labels = {"dataset": str(trial), "formulation": row["formulation"], "split": row["split"]}
                labels["configuration"] = f"{trial} {row['formulation']}"
                planned.setdefault(labels["configuration"], {**labels, "planned": 0})["planned"] += 1
                yield row | labels

    table, config = row_table(rows()), {"metric": scenario.metric}
    described = {"folder": Path(), "sweep_id": "", "environment": {}, "datasets": {}}
    results = Results(config=config, configurations=configurations_frame(planned.values()), table=table, **described)
    summary = with_conditions(comparable(summarize_for_metric(results), results.metric), results.metric)
    return Trials(
        summary=summary, comparisons=list(paired_comparisons(summary, table, results.metric, scenario.margin))
    )


def _sweep(scenario: Scenario, separation: float, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    views, labels, groups = _draw(scenario, scenario.rows, separation, rng)
    n_test, seed = round(scenario.test_share * scenario.rows), int(rng.integers(2**31))
    if n_test and groups is not None:
        n_test = int((groups >= groups[-n_test]).sum())
    dataset = Dataset(
        name="", features=views[0], labels=labels, groups=groups, n_test=n_test, class_names=(), feature_names=()
    )
    for repeat in range(scenario.repeats):
        for fold, (train, test) in enumerate(split_rows(dataset, scenario.split, seed=seed, repeat=repeat)):
            shared = {"repeat": repeat, "fold": fold, "split": FIXED_TEST if n_test else "folds", "collapsed": False}
            shared |= {"status": "uncertified", "has_model": True, "n_train": len(train), "n_test": len(test)}
            for method, view in enumerate(views):
                said = _fit_and_predict(scenario, view[train], labels[train], view[test], labels[test], rng)
                said = replace(said, groups=None if groups is None else groups[test])
                outcomes = RowOutcomes.of(said) if n_test else None
                measures = _measures(said, outcomes)
                for copy in range(scenario.copies):
                    yield {**shared, **measures, "formulation": f"m{method}{'+' * copy}"}


def _draw(
    scenario: Scenario, rows: int, separation: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each method's features, the labels, and any groups, which differ in size. Every class has two rows or more."""
    classes = len(scenario.shares)
    labels = rng.permutation(
        np.append(np.arange(2 * classes) // 2, rng.choice(classes, rows - 2 * classes, p=scenario.shares))
    )

    def alike(count: int) -> np.ndarray:
        common, *apart = rng.normal(size=(1 + scenario.methods, count, classes))
        return np.sqrt(scenario.likeness) * common + np.sqrt(1 - scenario.likeness) * np.array(apart)

    separations = np.array([separation, *[SEPARATION] * (scenario.methods - 1)])
    views, groups = alike(rows) + separations[:, None, None] * np.eye(classes)[labels], None
    if scenario.groups:
        groups = np.sort(rng.choice(scenario.groups, rows, p=rng.dirichlet(np.full(scenario.groups, 5))))
        views += GROUP_SPREAD * alike(scenario.groups * classes)[:, groups * classes + labels]
    return views, labels, groups


def _fit_and_predict(
    scenario: Scenario,
    train: np.ndarray,
    labels: np.ndarray,
    test: np.ndarray,
    true: np.ndarray,
    rng: np.random.Generator,
) -> Predictions:
    if scenario.learner == "seeded":
        kept = rng.random(len(labels)) < 1 / 20
        train, labels = train[kept], labels[kept]
    distances = np.full((len(test), len(scenario.shares)), np.inf)
    for code in np.unique(labels):
        examples = train[labels == code]
        nearest = examples if scenario.learner == "neighbour" else examples.mean(axis=0, keepdims=True)
        distances[:, code] = cdist(test, nearest).min(axis=1)
    scores = -distances if scenario.metric == "roc_auc" else None
    return Predictions(rows=np.arange(len(true)), true=true, predicted=distances.argmin(axis=1), scores=scores)


def _measures(said: Predictions, outcomes: RowOutcomes | None = None) -> dict[str, Any]:
    return compute_measures(
        FAMILIES["classifier"],
        predictions=said,
        confusion=Confusion.of_labels(said.true, said.predicted),
        row_outcomes=outcomes,
    )


@cache
def true_score(scenario: Scenario, separation: float = SEPARATION) -> float:
    """The learner's expected score on new rows, from many fits on as many rows as a fold trains on."""
    tested = scenario.test_share or scenario.split.holdout or 1 / scenario.split.folds
    rng, scores = np.random.default_rng(0), []
    trained = replace(scenario, methods=1, groups=round(scenario.groups * (1 - tested)))
    new = replace(trained, groups=CALIBRATION_ROWS * bool(scenario.groups))
    for _ in range(CALIBRATION_FITS):
        (train,), labels, _ = _draw(trained, round(scenario.rows * (1 - tested)), separation, rng)
        (test,), true, _ = _draw(new, CALIBRATION_ROWS, separation, rng)
        scores.append(_measures(_fit_and_predict(scenario, train, labels, test, true, rng))[scenario.metric])
    return float(np.mean(scores))


def _separation_for_lead(scenario: Scenario) -> float:
    wanted = true_score(scenario) + scenario.margin
    return brentq(lambda separation: true_score(scenario, separation) - wanted, SEPARATION, 3 * SEPARATION, xtol=1e-3)
