"""The measures that families share, each declared once.

The ledger's records, the columns of the results and the summary, MLflow's metrics and the exponents all derive from
these declarations. A family may declare further measures in its own folder.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from marginbench.tasks._common.stopwatch import Stopwatch
from marginbench.tasks._common.types import Bools, Floats
from marginbench.tasks._declarations import class_totals
from marginbench.tasks._declarations.axes import SOLVER
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._declarations.conic_solvers import SCS_LINEAR_SOLVERS
from marginbench.tasks._declarations.measure import Aggregate, Better, Measure
from marginbench.tasks._families._base.solution import Certificate, Solution
from marginbench.tasks._families._base.steps import (
    BuiltProblem,
    CertifiedSolution,
    Evaluation,
    Fit,
    HeldOutSet,
    TrainingSet,
)
from marginbench.tasks._families.registry import CERTIFIED_FAMILIES
from marginbench.tasks._kernels.truncated import WholeKernels
from marginbench.tasks._worker.answer import Answer, Instruments, Provenance, ScoringFailure
from marginbench.tasks._worker.job import Job
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worker.row_outcomes import RowOutcomes
from marginbench.tasks._worker.software import Software
from marginbench.tasks._worker.tuning import Tuning
from marginbench.tasks._worst_case.bracket import Bracket

T = TypeVar("T")

_TRACE_POINTS = 40  # enough to draw a convergence curve, and few enough to keep a record small

MEAN, LARGEST = Aggregate.MEAN, Aggregate.LARGEST
HIGHER, LOWER = Better.HIGHER, Better.LOWER


def _metric(name: str, title: str, of: type[T], compute: Callable[[T], Any], **fields: Any) -> Measure[T]:
    """A score on the test examples, which a sweep can go by."""
    return Measure(name=name, title=title, type=float, of=of, compute=compute, aggregate=MEAN, better=HIGHER, **fields)


def _by_class(name: str, title: str, pooled: Callable[[Floats], Floats], **fields: Any) -> Measure[Confusion]:
    return _metric(name, title, Confusion, lambda confusion: pooled(confusion.totals), pooled=pooled, **fields)


def _share(examples: Bools | None) -> float | None:
    return None if examples is None else float(np.mean(examples))


def _finite(value: float | None) -> float | None:
    return value if value is not None and np.isfinite(value) else None


def _thinned_trace(solution: Solution[Any, Any]) -> list[list[float]] | None:
    """[seconds, gap] at evenly spaced iterations."""
    trace = solution.trace
    steps = np.unique(np.linspace(0, len(trace) - 1, min(len(trace), _TRACE_POINTS)).round())
    return [[float(seconds), float(gap)] for seconds, gap, *_ in (trace[int(step)] for step in steps)] or None


def _component_count(built: BuiltProblem[Any]) -> int | None:
    # The ranks of whole kernels are computed only for small problems, which would distort how preparation scales.
    if built.basis is None or (built.training.timed and isinstance(built.basis, WholeKernels)):
        return None
    return built.basis.count


# How it ended.
STATUS = Measure(name="status", type=str, of=Answer)
HAS_MODEL = Measure(name="has_model", type=bool, of=Answer, exported=False)
MESSAGE = Measure(name="message", type=str, of=Answer)
TRACEBACK = Measure(name="traceback", type=str, of=Answer)

# Scores on the test examples.
CONFUSION = Measure(name="confusion", type=list, of=Confusion, compute=lambda confusion: confusion.cells)
ACCURACY = _metric("accuracy", "accuracy", Confusion, Confusion.accuracy, heading="accuracy")
N_TEST_BALANCED = Measure(
    name="n_test_balanced", type=int, of=Confusion, compute=Confusion.n_test_balanced, aggregate=MEAN, logged=False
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
    Predictions,
    Predictions.roc_auc,
    pooled=class_totals.roc_auc,
    needs="scores",
    reason=Predictions.why_no_roc_auc,
    percent=False,
    heading="AUC",
)
CLASS_AREAS = Measure(name="class_areas", type=list, of=Predictions, exported=False)
ROW_OUTCOMES = Measure(name="row_outcomes", type=str, of=RowOutcomes, compute=RowOutcomes.to_text, exported=False)
COLLAPSE = Measure(name="collapse", type=str, of=Evaluation)
COLLAPSED = Measure(
    name="collapsed",
    type=bool,
    of=Evaluation,
    compute=lambda evaluation: evaluation.collapse is not None,
    aggregate=MEAN,
    better=LOWER,
    exported=False,
)

# The worst case, when each test example may move by attack_radius.
CERTIFIED_ACCURACY = _metric(
    "certified_accuracy",
    "certified accuracy",
    Bracket,
    lambda bracket: _share(bracket.certified),
    needs="bound",
    reason=lambda bracket: bracket.no_bound,
    heading="certified",
)
ATTACKED_ACCURACY = _metric(
    "attacked_accuracy",
    "attacked accuracy",
    Bracket,
    lambda bracket: _share(bracket.survived),
    reason=lambda bracket: bracket.no_attack,
    heading="attacked",
)
WORST_CASE = (CERTIFIED_ACCURACY, ATTACKED_ACCURACY)
ATTACK = Measure(name="attack", type=str, of=Bracket)
SCORING_FAILURE = Measure(name="scoring_failure", type=str, of=ScoringFailure, compute=lambda failure: failure.status)

# "NAME: reason; NAME: reason", for the measures that a scored model could not give. `compute_measures` fills it in.
WHY_EMPTY = Measure(name="why_empty", type=str, of=Evaluation, compute=lambda _: None)

# The problem.
PROBLEM = Measure(
    name="problem",
    type=str,
    of=Job,
    compute=lambda job: job.problem if job.method.formulation.family in CERTIFIED_FAMILIES else None,
)
N_TRAIN = Measure(
    name="n_train",
    type=int,
    of=TrainingSet,
    compute=lambda training: len(training.labels),
    aggregate=MEAN,
    logged=False,
)
N_TEST = Measure(
    name="n_test", type=int, of=HeldOutSet, compute=lambda test: len(test.labels), aggregate=MEAN, logged=False
)
N_TEST_GROUPS = Measure(
    name="n_test_groups",
    type=int,
    of=Predictions,
    compute=lambda predictions: None if predictions.groups is None else len(np.unique(predictions.groups)),
    exported=False,
)
N_CLASSES = Measure(name="n_classes", type=int, of=TrainingSet)
N_KERNELS = Measure(
    name="n_kernels",
    type=int,
    of=TrainingSet,
    compute=lambda training: training.fitted_kernels and len(training.kernels.names),
)
COMPONENTS = Measure(name="components", type=int, of=BuiltProblem, compute=_component_count, aggregate=MEAN)
R_T = Measure(
    name="r_t", type=float, of=BuiltProblem, compute=lambda built: built.basis and built.basis.r_t, aggregate=MEAN
)
APPROXIMATION = Measure(
    name="approximation",
    type=str,
    of=BuiltProblem,
    compute=lambda built: built.basis and (built.basis.approximation or None),
)

# The solve.
OBJECTIVE = Measure(
    name="objective",
    type=float,
    of=Certificate,
    compute=lambda certificate: _finite(certificate.objective),
    aggregate=MEAN,
)
GAP = Measure(
    name="gap",
    type=float,
    of=Certificate,
    compute=lambda certificate: _finite(certificate.gap),
    aggregate=LARGEST,
    better=LOWER,
)
ITERATIONS = Measure(name="iterations", type=int, of=Solution, aggregate=MEAN)
ATTEMPTS = Measure(name="attempts", type=int, of=Solution)
VARIABLES = Measure(name="variables", type=int, of=Solution)
NONZEROS = Measure(name="nonzeros", type=int, of=Solution)
TRACE = Measure(name="trace", type=list, of=Solution, compute=_thinned_trace, exported=False)

# The inner solves of `select`. They are stored with the fold's choice, since other folds may share its record.
INNER_ID = Measure(name="inner_id", type=str, of=Tuning, exported=False)
INNER_SOLVES = Measure(name="inner_solves", type=int, of=Tuning, exported=False)
INNER_FAILURES = Measure(name="inner_failures", type=list, of=Tuning, exported=False)

# Time and memory. All times but the wall's are CPU time. The first three compare methods, and no cache lowers them.
FIT_SECONDS = Measure(name="fit_seconds", type=float, of=Answer, aggregate=MEAN, better=LOWER)
TUNE_SECONDS = Measure(name="tune_seconds", type=float, of=Tuning, aggregate=MEAN, better=LOWER)
PREDICT_SECONDS = Measure(
    name="predict_seconds", type=float, of=Stopwatch, compute=lambda watch: watch.seconds, aggregate=MEAN, better=LOWER
)
SOLVE_SECONDS = Measure(name="solve_seconds", type=float, of=Fit, aggregate=MEAN, better=LOWER, cost="solve time, s")
BUILD_SECONDS = Measure(
    name="build_seconds", type=float, of=Solution, aggregate=MEAN, better=LOWER, cost="build time, s"
)
PREPARE_SECONDS = Measure(
    name="prepare_seconds", type=float, of=Answer, aggregate=MEAN, better=LOWER, cost="preparation time, s"
)
CERTIFY_SECONDS = Measure(name="certify_seconds", type=float, of=CertifiedSolution, aggregate=MEAN, better=LOWER)
SCORE_SECONDS = Measure(
    name="score_seconds", type=float, of=Bracket, compute=lambda bracket: bracket.seconds, aggregate=MEAN, better=LOWER
)
WALL_SECONDS = Measure(name="wall_seconds", type=float, of=Answer, aggregate=MEAN, better=LOWER)
PEAK_MB = Measure(name="peak_mb", type=float, of=Answer, aggregate=LARGEST, better=LOWER)
RISE_MB = Measure(name="rise_mb", type=float, of=Answer, aggregate=LARGEST, better=LOWER, cost="rise in memory, MB")

# Where and how it ran.
THREADS = Measure(name="threads", type=int, of=Answer)
LIMIT_SECONDS = Measure(name="limit_seconds", type=float, of=Provenance)
LIMIT_MB = Measure(name="limit_mb", type=float, of=Provenance)
HOST = Measure(name="host", type=str, of=Provenance)
CPU = Measure(name="cpu", type=str, of=Provenance)
VERSION = Measure(name="version", type=str, of=Provenance)
FINISHED = Measure(name="finished", type=str, of=Provenance)
PYTHON = Measure(name="python", type=str, of=Software)
BLAS = Measure(name="blas", type=str, of=Software)
LIBRARIES = Measure(name="libraries", type=str, of=Software)
LINEAR_SOLVER = Measure(
    name="linear_solver", type=str, of=Job, compute=lambda job: SCS_LINEAR_SOLVERS.get(job.method.get(SOLVER) or "")
)
TIMING_METHOD = Measure(name="timing_method", type=int, of=Instruments)
CLOCK_TICK = Measure(name="clock_tick", type=float, of=Instruments)
EXACT_PEAK = Measure(name="exact_peak", type=bool, of=Instruments)
