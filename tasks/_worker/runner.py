"""One fold-solve from end to end: fold, kernels, solve, certificate, scores."""

import math
import random
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.errors import InputError, MarginbenchError
from marginbench.tasks._common.nested import texts
from marginbench.tasks._common.stopwatch import Stopwatch
from marginbench.tasks._declarations.axes import PROBABILITIES
from marginbench.tasks._declarations.measures import PREDICT_SECONDS
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker import calibration, host
from marginbench.tasks._worker.answer import Answer, Finished, News, Phase, ScoringFailure
from marginbench.tasks._worker.conditions import Conditions, release_memory
from marginbench.tasks._worker.fold_cache import FoldCache, FoldData
from marginbench.tasks._worker.job import MODELS, PREDICTIONS, DataPayload, Job
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worker.records import Record, compute_measures
from marginbench.tasks._worker.refitted import FoldModel
from marginbench.tasks._worker.scoring import Scored, how_it_predicts
from marginbench.tasks._worker.shipped_code import pickled_by_value, pickled_with_code
from marginbench.tasks._worker.warm_up import warm_up_job, warm_up_settings
from marginbench.tasks._worst_case.bracket import FalseCertificateError

# A user's code that leaves this much more memory in use than it found is taken to leak.
_LEAK_MB = 100.0
# If it leaves new threads, they are watched for this long, and count as busy if they use this share of a core.
_IDLE_SECONDS, _BUSY_SHARE = 0.05, 0.05
# Releasing memory and touching it again adds a fifth to a quick solve. An inner solve reports no `rise_mb`, so it needs
# that only to keep garbage from piling up, and goes without if it was done less than this long ago.
_UNRELEASED_SECONDS = 0.25
_SEEDS_PER_REPEAT = 1000
_MESSAGE_CHARACTERS, _TRACEBACK_CHARACTERS, _TRACEBACK_FRAMES = 1000, 20_000, 30

Announce = Callable[[News], None]


@dataclass(kw_only=True)
class _Measurements:
    """What a fold-solve has measured so far, which its answer holds even if a later step fails.

    Attributes:
        known: The answer's fields, but for those that ``answer`` fills in.
        baseline_mb: The resident size just before solving.
        provisional: The answer of a model that has been scored in all but some of its worst cases.
    """

    known: Answer = field(default_factory=lambda: Answer(status=Status.ERROR))
    measures: Record = field(default_factory=dict)
    started: float | None = None
    fitting: Stopwatch = field(default_factory=Stopwatch)
    predicting: Stopwatch | None = None
    baseline_mb: float = math.inf
    provisional: Answer | None = None

    def note(self, **fields: Any) -> None:
        self.known = replace(self.known, **fields)

    def answer(self, base: Answer | None = None, **fields: Any) -> Answer:
        """An answer, by default ``known``, with those fields and with times and memory as they now stand."""
        if self.started is not None:
            peak_mb = max(self.known.peak_mb or 0.0, host.peak())
            fields |= {"wall_seconds": time.perf_counter() - self.started, "peak_mb": peak_mb}
        return replace(base or self.known, measures=self.measures, fit_seconds=self.fitting.seconds, **fields)

    def after_error(self, error: Exception) -> Answer:
        """The answer after an exception. A scored model keeps its scores, unless its certificate has proved false."""
        status = Status.OUT_OF_MEMORY if isinstance(error, MemoryError) else Status.ERROR
        if self.provisional is not None and not isinstance(error, FalseCertificateError):
            return self.answer(
                self.provisional, scoring_failure=ScoringFailure(status=status, message=_describe(error))
            )
        if self.predicting:
            self.measures[PREDICT_SECONDS.name] = self.predicting.seconds
        frames = traceback.format_exc(limit=-_TRACEBACK_FRAMES)[-_TRACEBACK_CHARACTERS:]
        return self.answer(status=status, message=_describe(error), traceback=frames)


def _ignore(news: News) -> None:
    pass


class Runner:
    """Runs fold-solves one after another, each under the same conditions."""

    def __init__(self) -> None:
        self._cache = FoldCache()
        self._conditions = Conditions()
        self._warm: set[str] = set()
        self._released = -math.inf

    def run(self, job: Job, data: DataPayload, announce: Announce = _ignore) -> Finished:
        """Run the job. An exception becomes its status, beside whatever was measured before it."""
        so_far, threads = _Measurements(), threading.active_count()
        try:
            answer = self._run(job, data, so_far, announce)
        except Exception as error:
            answer = so_far.after_error(error)
        leaked = not job.method.formulation.shipped and (_left_memory(so_far.baseline_mb) or _left_busy(threads))
        return Finished(answer=answer, leaked=leaked)

    def run_or_raise(self, job: Job, data: DataPayload) -> Answer:
        """Run the job and let any exception through, for a debugger."""
        return self._run(job, data, _Measurements(), _ignore)

    def _run(self, job: Job, data: DataPayload, so_far: _Measurements, announce: Announce) -> Answer:
        self._cache.drop_unused(job)
        self._warm_up(job, announce)
        with self._conditions.pinned():
            if job.fold.inner is None or time.monotonic() - self._released > _UNRELEASED_SECONDS:
                release_memory()
                self._released = time.monotonic()
            host.reset_peak()
            announce(Phase.PREPARING)
            so_far.note(threads=self._conditions.threads)
            so_far.started = time.perf_counter()
            return _fold_solve(job, data, self._cache, so_far, announce)

    def _warm_up(self, job: Job, announce: Announce) -> None:
        """Import and compile before any clock starts, by solving a tiny problem the same way."""
        method, formulation = job.method, job.method.formulation
        for target in (formulation.target, *(method.kernels.targets if method.kernels else ())):
            locate(target)
        # Arguments that are text may choose other code, such as a pipeline's steps or an estimator's solver.
        words = [formulation.target, *(text for _, text in texts(formulation.arguments))]
        is_ours = formulation.shipped or formulation.bounded or any(word.startswith("marginbench.") for word in words)
        # A user's code may be slow whatever the size, so it runs an extra time only for an exponent, under the limits.
        solves = is_ours or job.timed
        identity = repr((formulation.name, words, warm_up_settings(method)))
        if solves and identity not in self._warm:
            if not formulation.shipped:
                announce(Phase.WARMING_UP)
            with self._conditions.pinned(), suppress(Exception):  # the real solve reports what matters
                _fold_solve(warm_up_job(method), DataPayload(dataset=None), FoldCache(), _Measurements(), _ignore)
            self._warm.add(identity)
        self._conditions.note_imports()


def _fold_solve(job: Job, data: DataPayload, cache: FoldCache, so_far: _Measurements, announce: Announce) -> Answer:
    family, measures, inner = job.method.family, so_far.measures, job.fold.inner is not None
    _seed_global_generators(job)

    start = cpu_seconds()
    fold = cache.fold(job, data)
    measures |= compute_measures(family, training=fold.training, test=fold.test)
    with so_far.fitting.running():
        built = family.build(job.method, fold.training)
    measures |= compute_measures(family, built=built, metrics_only=inner)
    so_far.note(prepare_seconds=cpu_seconds() - start, peak_mb=host.peak())

    if not inner:
        release_memory(only_recent=True)
    so_far.baseline_mb = host.reset_peak()
    announce(Phase.SOLVING)
    with so_far.fitting.running():
        start = cpu_seconds()
        fit = family.fit(built)
        if fit.certified is None:  # it timed its classifier's fit, and the rest was our checks of that classifier
            so_far.fitting.add(fit.solve_seconds - (cpu_seconds() - start))
    so_far.note(status=fit.status, rise_mb=None if inner else max(0.0, host.peak() - so_far.baseline_mb))
    measures |= compute_measures(family, fit=fit, certified=(certified := fit.certified))
    if certified is not None:
        measures |= compute_measures(family, solution=certified.solution, certificate=certified.certificate)
        so_far.note(message=certified.message or None)

    if fit.predictor is None:
        return so_far.answer()
    model = FoldModel(encoder=fold.prepared.encoder, predictor=fit.predictor, classes=fold.classes)
    no_calibration = None
    if job.method.get(PROBABILITIES) and not getattr(fit.predictor, "has_probabilities", False):
        try:
            with so_far.fitting.running():
                model = replace(model, calibration=_calibration(job, data, fold, fit.predictor, announce))
        except Exception as error:  # the model itself stands
            no_calibration = f"calibrating failed: {_describe(error)}"
            so_far.note(message="; ".join(filter(None, (so_far.known.message, no_calibration))))
    if job.fold.index is None and not inner:
        return so_far.answer(has_model=True, refitted=pickled_by_value(model.of_dataset(fold.dataset)))

    methods = (job.method, *job.also_scored)
    shared: dict[str, Scored] = {}
    for way, method in {how_it_predicts(method): method for method in methods}.items():
        announce(Phase.SCORING)
        so_far.predicting = Stopwatch(after=so_far.fitting)
        shared[way] = Scored(
            replace(built, method=method), model, fold, so_far.predicting, inner=inner, no_calibration=no_calibration
        )
    rows = [shared[how_it_predicts(method)] for method in methods]
    answer = so_far.answer(has_model=True, scores=[row.measures for row in rows])
    if job.save:
        answer = _with_files(answer, job, model, [row.predictions for row in rows])
    return _with_worst_cases(answer, job, rows, so_far, announce)


def _calibration(
    job: Job, data: DataPayload, fold: FoldData, predictor: Any, announce: Announce
) -> calibration.Calibration:
    """The calibration of a fold's model, from the scores on each part of its training rows of a fit on the others."""
    family, by_scores = job.method.family, calibration.has_scores(predictor, fold.training.examples.take(np.arange(1)))
    scores, labels = [], []
    for part in range(calibration.PARTS):
        announce(Phase.SOLVING)  # each fit has the time limit to itself
        try:
            held_out = FoldCache(part).fold(job, data)
        except InputError:  # as when the part holds all the rows of one of two classes
            continue
        if (fit := family.fit(family.build(job.method, held_out.training))).predictor is None:
            raise MarginbenchError(f"a fit on part of the training rows ended as {fit.status}")
        found = calibration.scores_of(fit.predictor, held_out.test.examples, len(held_out.classes), by_scores)
        scores.append(held_out.for_all_classes(found, found.min(axis=1, keepdims=True))[:, fold.classes])
        labels.append(fold.classes.searchsorted(held_out.prepared.test_labels))
    if not scores:
        raise MarginbenchError(
            f"too few training rows or groups for {calibration.PARTS} parts; raise train_share or folds"
        )
    # Rows that no fit could score still count towards the classes' shares, with scores that say nothing.
    n_classes = len(fold.classes)
    left = np.bincount(fold.training.labels) - np.bincount(np.concatenate(labels), minlength=n_classes)
    scores.append(np.zeros((left.sum(), n_classes)))
    labels.append(np.arange(n_classes).repeat(left))
    return calibration.fit_calibration(np.concatenate(scores), np.concatenate(labels), by_scores=by_scores)


def _with_worst_cases(
    answer: Answer, job: Job, rows: Sequence[Scored], so_far: _Measurements, announce: Announce
) -> Answer:
    """The answer with each row's worst case. Before each search, all that is known so far is handed in."""
    radii, scores = [method.attack_radius for method in (job.method, *job.also_scored)], list(answer.scores)
    for position in sorted(range(len(rows)), key=radii.__getitem__):
        if radius := radii[position]:
            if not job.worst_case:
                break
            so_far.provisional = so_far.answer(answer, scores=tuple(scores))
            announce(so_far.provisional)
            announce(Phase.ATTACKING)
            _seed_global_generators(job)  # so that a row does not depend on which others share its solve
        scores[position] = rows[position].with_worst_case(radius, _seed(job))
    return so_far.answer(answer, scores=scores)


def _with_files(answer: Answer, job: Job, model: FoldModel, predictions: Sequence[Predictions]) -> Answer:
    """The answer with what the job saves. A model that cannot be pickled keeps its result."""
    shared: dict[str, bytes | None] = {}
    if MODELS in job.save:
        try:
            shared[MODELS] = pickled_with_code(replace(model, predictor=job.method.family.compact(model.predictor)))
        except Exception as error:  # a user's classifier may hold anything
            shared[MODELS], note = None, f"the model was not saved: {_describe(error)}"
            answer = replace(answer, message="; ".join(filter(None, (answer.message, note))))
    wanted = PREDICTIONS in job.save
    return replace(answer, files=[{**shared, PREDICTIONS: row.to_bytes()} if wanted else shared for row in predictions])


def _describe(error: Exception) -> str:
    text = str(error) if isinstance(error, MarginbenchError) else f"{type(error).__name__}: {error}"
    return text[:_MESSAGE_CHARACTERS]


def _seed(job: Job) -> int:
    # 28 bits of the protocol's hash leave room for the fold in NumPy's 32. Stored results depend on this very sum.
    return int(job.protocol.identity[:7], 16) + _SEEDS_PER_REPEAT * job.fold.repeat + (job.fold.index or 0)


def _seed_global_generators(job: Job) -> None:
    """Seed them for the fold, so that a classifier that draws from them does not depend on what ran before it."""
    random.seed(seed := _seed(job))
    np.random.seed(seed)


def _left_memory(baseline_mb: float) -> bool:
    """Whether the solve left so much memory in use that later ones need a new process."""
    if host.reset_peak() - baseline_mb < _LEAK_MB:
        return False
    release_memory()
    return host.reset_peak() - baseline_mb >= _LEAK_MB


def _left_busy(threads_before: int) -> bool:
    """Whether the solve left a thread at work, whose CPU time would be charged to later solves."""
    if threading.active_count() <= threads_before:
        return False
    start = time.process_time()
    time.sleep(_IDLE_SECONDS)
    return time.process_time() - start > _BUSY_SHARE * _IDLE_SECONDS
