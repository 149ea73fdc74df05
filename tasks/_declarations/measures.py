"""The measures: what a fold-solve records, each declared once.

The ledger's records, the columns of the results and the summary, MLflow's metrics and the exponents all derive from
these declarations. A family may declare further measures in its own folder.
"""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal

import numpy as np

from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._declarations import class_totals
from marginbench.tasks._declarations.axes import SOLVER
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._declarations.conic_solvers import SCS_LINEAR_SOLVERS
from marginbench.tasks._kernels.truncated import WholeKernels

# What a measure can be computed from, in the order in which a fold-solve produces it. To see what each is, follow the
# calls of `compute_measures`.
Source = Literal[
    "job",
    "training",
    "test",
    "built",
    "fit",
    "certified",
    "solution",
    "certificate",
    "predicting",
    "evaluation",
    "predictions",
    "confusion",
    "row_outcomes",
    "bracket",
    "scoring_failure",
    "answer",
    "instruments",
    "software",
    "provenance",
    "tuning",
]
LARGEST_INTEGER = 2**63 - 1  # that a column of the results can hold
LEAST_PROBABILITY = float(np.finfo(float).eps)  # at which scikit-learn clips one for the log loss
_TRACE_POINTS = 40  # enough to draw a convergence curve, and few enough to keep a record small


class Aggregate(Enum):
    """How the summary combines the folds that gave a model."""

    MEAN = auto()
    LARGEST = auto()  # in absolute value


class Better(Enum):
    """Which way is better. The value is the sign of a change for the better."""

    HIGHER = 1
    LOWER = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Measure:
    """Something that a fold-solve records, and the column of the results that has its name.

    Attributes:
        type: The column's type. ``list`` stands for any structured value, which a CSV file holds as JSON.
        of: What it is computed from, as soon as the fold-solve has that.
        compute: Takes that value, and returns the measure or None. By default, its attribute called ``name``.
        aggregate: None keeps it out of the summary and MLflow.
        better: Whether a higher or a lower value is better. ``is_worse`` judges a change by it.
        title: If it can be a sweep's ``metric``, what a sentence calls it. The summary and MLflow also get its
            standard deviation and 95% interval, as ``NAME_std``, ``NAME_low`` and ``NAME_high``.
        least, most: The ends of a metric's range.
        pooled: If the metric weighs classes, its function in ``class_totals``. The folds' score is then that of their
            summed totals, and no mean.
        percent: Whether the report and the terminal show it in %.
        needs: What it rests on that a family may lack, for a plan to warn of: "scores", "probabilities" or "bound".
        reason: Takes the same value as ``compute`` where that gave None, and says why, for the column ``why_empty``.
        logged: Whether its aggregate is an MLflow metric.
        exported: Whether it is in ``results.csv``.
        heading: If the report's accuracy table should show it, the heading of its column.
        cost: If its scaling exponent should be fitted, its label in a figure, as "words, unit".
    """

    name: str
    type: builtins.type
    of: Source
    compute: Callable[[Any], Any] | None = None
    aggregate: Aggregate | None = None
    better: Better | None = None
    title: str | None = None
    least: float = 0.0
    most: float = 1.0
    pooled: Callable[[Floats], Floats] | None = None
    percent: bool = True
    needs: str | None = None
    reason: Callable[[Any], str] | None = None
    logged: bool = True
    exported: bool = True
    heading: str | None = None
    cost: str | None = None

    def value(self, source: Any) -> Any:
        """The measure as a plain Python value, or None."""
        value = self.compute(source) if self.compute else getattr(source, self.name)
        if self.type is int and value is not None and abs(value) > LARGEST_INTEGER:
            raise OverflowError(f"{self.name} is {value}, which is too large to record")
        return None if value is None else self.type(value)

    @property
    def metrics(self) -> list[str]:
        """The columns of the summary that MLflow gets for it."""
        if self.aggregate is None or not self.logged:
            return []
        return [self.name + suffix for suffix in (("", "_std", "_low", "_high") if self.title else ("",))]

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and 0 if neither is."""
        return self.better.value if self.better else 0

    @property
    def worst(self) -> float:
        """What a fold without a model scores."""
        return self.least if self.sign > 0 else self.most

    @property
    def span(self) -> float:
        """The largest difference that two scores can have."""
        return self.most - self.least

    def is_worse(self, change: float) -> bool:
        return self.sign * change < 0


MEAN, LARGEST = Aggregate.MEAN, Aggregate.LARGEST
HIGHER, LOWER = Better.HIGHER, Better.LOWER


def _metric(name: str, title: str, of: Source, compute: Callable[[Any], Any], **fields: Any) -> Measure:
    """A score on the test examples, which a sweep can go by."""
    fields = {"better": HIGHER, **fields}
    return Measure(name=name, title=title, type=float, of=of, compute=compute, aggregate=MEAN, **fields)


def _by_class(name: str, title: str, pooled: Callable[[Floats], Floats], **fields: Any) -> Measure:
    return _metric(name, title, "confusion", lambda confusion: pooled(confusion.totals), pooled=pooled, **fields)


def _loss(name: str, title: str, position: int, **fields: Any) -> Measure:
    """A metric of probabilities: the test rows' mean of ``Predictions.losses[position]``."""
    return _metric(
        name,
        title,
        "predictions",
        lambda predictions: None if predictions.losses is None else predictions.losses[position].mean(),
        better=LOWER,
        needs="probabilities",
        reason=lambda predictions: predictions.no_probabilities,
        percent=False,
        **fields,
    )


def _share(examples: Bools | None) -> float | None:
    return None if examples is None else float(np.mean(examples))


def _finite(value: float | None) -> float | None:
    return value if value is not None and np.isfinite(value) else None


def _thinned_trace(solution: Any) -> list[list[float]] | None:
    """[seconds, gap] at evenly spaced iterations."""
    trace = solution.trace
    steps = np.unique(np.linspace(0, len(trace) - 1, min(len(trace), _TRACE_POINTS)).round())
    return [[float(seconds), float(gap)] for seconds, gap, *_ in (trace[int(step)] for step in steps)] or None


def _component_count(built: Any) -> int | None:
    # The ranks of whole kernels are computed only for small problems, which would distort how preparation scales.
    if built.basis is None or (built.training.timed and isinstance(built.basis, WholeKernels)):
        return None
    return built.basis.count


# How it ended.
STATUS = Measure(name="status", type=str, of="answer")
HAS_MODEL = Measure(name="has_model", type=bool, of="answer", exported=False)
MESSAGE = Measure(name="message", type=str, of="answer")
TRACEBACK = Measure(name="traceback", type=str, of="answer")

# Scores on the test examples.
CONFUSION = Measure(name="confusion", type=list, of="confusion", compute=lambda confusion: confusion.cells)
ACCURACY = _metric("accuracy", "accuracy", "confusion", Confusion.accuracy, heading="accuracy")
N_TEST_BALANCED = Measure(
    name="n_test_balanced", type=int, of="confusion", compute=Confusion.n_test_balanced, aggregate=MEAN, logged=False
)
BALANCED_ACCURACY = _by_class(
    "balanced_accuracy", "balanced accuracy", class_totals.balanced_accuracy, heading="balanced"
)
F1_MACRO = _by_class("f1_macro", "macro F1", class_totals.f1_macro, heading="macro F1")
MATTHEWS_CORRCOEF = _by_class(
    "matthews_corrcoef",
    "Matthews correlation",
    class_totals.matthews_corrcoef,
    least=-1.0,
    percent=False,
    heading="MCC",
)
ROC_AUC = _metric(
    "roc_auc",
    "ROC AUC",
    "predictions",
    lambda predictions: predictions.roc_auc(),
    pooled=class_totals.roc_auc,
    needs="scores",
    reason=lambda predictions: predictions.why_no_roc_auc(),
    percent=False,
    heading="AUC",
)
LOG_LOSS = _loss("log_loss", "log loss", 0, most=-float(np.log(LEAST_PROBABILITY)), heading="log loss")
BRIER = _loss("brier", "Brier score", 1, most=2.0, heading="Brier")
LOSSES = (LOG_LOSS, BRIER)
RELIABILITY = Measure(name="reliability", type=list, of="predictions", exported=False)
CLASS_AREAS = Measure(name="class_areas", type=list, of="predictions", exported=False)
ROW_OUTCOMES = Measure(
    name="row_outcomes", type=str, of="row_outcomes", compute=lambda outcomes: outcomes.to_text(), exported=False
)
COLLAPSE = Measure(name="collapse", type=str, of="evaluation")
COLLAPSED = Measure(
    name="collapsed",
    type=bool,
    of="evaluation",
    compute=lambda evaluation: evaluation.collapse is not None,
    aggregate=MEAN,
    better=LOWER,
    exported=False,
)

# The worst case, when each test example may move by attack_radius.
CERTIFIED_ACCURACY = _metric(
    "certified_accuracy",
    "certified accuracy",
    "bracket",
    lambda bracket: _share(bracket.certified),
    needs="bound",
    reason=lambda bracket: bracket.no_bound,
    heading="certified",
)
ATTACKED_ACCURACY = _metric(
    "attacked_accuracy",
    "attacked accuracy",
    "bracket",
    lambda bracket: _share(bracket.survived),
    reason=lambda bracket: bracket.no_attack,
    heading="attacked",
)
WORST_CASE = (CERTIFIED_ACCURACY, ATTACKED_ACCURACY)
ATTACK = Measure(name="attack", type=str, of="bracket")
SCORING_FAILURE = Measure(
    name="scoring_failure", type=str, of="scoring_failure", compute=lambda failure: failure.status
)

# "NAME: reason; NAME: reason", for the measures that a scored model could not give. `compute_measures` fills it in.
WHY_EMPTY = Measure(name="why_empty", type=str, of="evaluation", compute=lambda _: None)

# The problem.
PROBLEM = Measure(
    name="problem", type=str, of="job", compute=lambda job: job.problem if job.method.family.has_certificate else None
)
N_TRAIN = Measure(
    name="n_train",
    type=int,
    of="training",
    compute=lambda training: len(training.labels),
    aggregate=MEAN,
    logged=False,
)
N_TEST = Measure(
    name="n_test", type=int, of="test", compute=lambda test: len(test.labels), aggregate=MEAN, logged=False
)
N_TEST_GROUPS = Measure(
    name="n_test_groups",
    type=int,
    of="predictions",
    compute=lambda predictions: None if predictions.groups is None else len(np.unique(predictions.groups)),
    exported=False,
)
N_CLASSES = Measure(name="n_classes", type=int, of="training")
N_FEATURES = Measure(
    name="n_features", type=int, of="training", compute=lambda training: training.examples.features.shape[1]
)
N_KERNELS = Measure(
    name="n_kernels",
    type=int,
    of="training",
    compute=lambda training: training.fitted_kernels and len(training.kernels.names),
)
COMPONENTS = Measure(name="components", type=int, of="built", compute=_component_count, aggregate=MEAN)
R_T = Measure(name="r_t", type=float, of="built", compute=lambda built: built.basis and built.basis.r_t, aggregate=MEAN)
APPROXIMATION = Measure(
    name="approximation",
    type=str,
    of="built",
    compute=lambda built: built.basis and (built.basis.approximation or None),
)

# The solve.
OBJECTIVE = Measure(
    name="objective",
    type=float,
    of="certificate",
    compute=lambda certificate: _finite(certificate.objective),
    aggregate=MEAN,
)
GAP = Measure(
    name="gap",
    type=float,
    of="certificate",
    compute=lambda certificate: _finite(certificate.gap),
    aggregate=LARGEST,
    better=LOWER,
)
ITERATIONS = Measure(name="iterations", type=int, of="solution", aggregate=MEAN)
ATTEMPTS = Measure(name="attempts", type=int, of="solution")
VARIABLES = Measure(name="variables", type=int, of="solution")
NONZEROS = Measure(name="nonzeros", type=int, of="solution")
TRACE = Measure(name="trace", type=list, of="solution", compute=_thinned_trace, exported=False)

# The inner solves of `select`. They are stored with the fold's choice, since other folds may share its record.
BUDGET = Measure(name="budget", type=int, of="tuning", compute=lambda tuning: len(tuning.trials), aggregate=MEAN)
TRIALS = Measure(name="trials", type=list, of="tuning", exported=False)
INNER_ID = Measure(name="inner_id", type=str, of="tuning", exported=False)
INNER_SOLVES = Measure(name="inner_solves", type=int, of="tuning", exported=False)
INNER_FAILURES = Measure(name="inner_failures", type=list, of="tuning", exported=False)

# Time and memory. All times but the wall's are CPU time. The first three compare methods, and no cache lowers them.
FIT_SECONDS = Measure(name="fit_seconds", type=float, of="answer", aggregate=MEAN, better=LOWER, cost="fit time, s")
TUNE_SECONDS = Measure(name="tune_seconds", type=float, of="tuning", aggregate=MEAN, better=LOWER)
PREDICT_SECONDS = Measure(
    name="predict_seconds",
    type=float,
    of="predicting",
    compute=lambda watch: watch.seconds,
    aggregate=MEAN,
    better=LOWER,
)
SOLVE_SECONDS = Measure(name="solve_seconds", type=float, of="fit", aggregate=MEAN, better=LOWER, cost="solve time, s")
BUILD_SECONDS = Measure(
    name="build_seconds", type=float, of="solution", aggregate=MEAN, better=LOWER, cost="build time, s"
)
PREPARE_SECONDS = Measure(
    name="prepare_seconds", type=float, of="answer", aggregate=MEAN, better=LOWER, cost="preparation time, s"
)
CERTIFY_SECONDS = Measure(
    name="certify_seconds", type=float, of="certified", aggregate=MEAN, better=LOWER, cost="certifying time, s"
)
SCORE_SECONDS = Measure(
    name="score_seconds",
    type=float,
    of="bracket",
    compute=lambda bracket: bracket.seconds,
    aggregate=MEAN,
    better=LOWER,
)
WALL_SECONDS = Measure(name="wall_seconds", type=float, of="answer", aggregate=MEAN, better=LOWER)
PEAK_MB = Measure(name="peak_mb", type=float, of="answer", aggregate=LARGEST, better=LOWER)
RISE_MB = Measure(name="rise_mb", type=float, of="answer", aggregate=LARGEST, better=LOWER, cost="rise in memory, MB")

# Where and how it ran.
THREADS = Measure(name="threads", type=int, of="answer")
LIMIT_SECONDS = Measure(name="limit_seconds", type=float, of="provenance")
LIMIT_MB = Measure(name="limit_mb", type=float, of="provenance")
HOST = Measure(name="host", type=str, of="provenance")
CPU = Measure(name="cpu", type=str, of="provenance")
VERSION = Measure(name="version", type=str, of="provenance")
FINISHED = Measure(name="finished", type=str, of="provenance")
PYTHON = Measure(name="python", type=str, of="software")
BLAS = Measure(name="blas", type=str, of="software")
LIBRARIES = Measure(name="libraries", type=str, of="software")
LINEAR_SOLVER = Measure(
    name="linear_solver", type=str, of="job", compute=lambda job: SCS_LINEAR_SOLVERS.get(job.method.get(SOLVER) or "")
)
TIMING_METHOD = Measure(name="timing_method", type=int, of="instruments")
CLOCK_TICK = Measure(name="clock_tick", type=float, of="instruments")
EXACT_PEAK = Measure(name="exact_peak", type=bool, of="instruments")
