"""One fold-solve from end to end: fold, kernels, solve, certificate, scores."""

import gc
import math
import pickle
import random
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from threadpoolctl import threadpool_info

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker import host
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.confusion import Confusion
from marginbench.tasks._worker.fold_cache import FoldCache
from marginbench.tasks._worker.job import DataPayload, Job
from marginbench.tasks._worker.messages import Finished, Phase
from marginbench.tasks._worker.records import Record, compute_measures
from marginbench.tasks._worker.refitted import Refitted
from marginbench.tasks._worker.warm_up import warm_up_job, warm_up_settings

# Handing freed memory back to the system takes time, so it waits until the process has grown by this much.
_TRIM_MB = 10.0
# A user's code that leaves this much more memory in use than it found is taken to leak.
_LEAK_MB = 100.0
_SEEDS_PER_REPEAT = 1000
_MESSAGE_CHARACTERS, _TRACEBACK_CHARACTERS, _TRACEBACK_FRAMES = 1000, 20_000, 30


@dataclass(kw_only=True)
class _Measurements:
    """What a fold-solve has measured so far, which its answer holds even if a later step fails.

    ``baseline_mb`` is the resident size just before solving.
    """

    measures: Record = field(default_factory=dict)
    threads: int | None = None
    started: float | None = None
    prepare_seconds: float | None = None
    peak_mb: float = 0.0
    baseline_mb: float = math.inf
    rise_mb: float | None = None

    def answer(
        self,
        status: Status,
        message: str | None,
        *,
        has_model: bool = False,
        scores: Sequence[Record] = (),
        refitted: bytes | None = None,
        traceback: str | None = None,
    ) -> Answer:
        return Answer(
            status=status,
            has_model=has_model,
            message=message or None,
            traceback=traceback,
            measures=self.measures,
            scores=scores,
            threads=self.threads,
            prepare_seconds=self.prepare_seconds,
            wall_seconds=None if self.started is None else time.perf_counter() - self.started,
            peak_mb=None if self.started is None else max(self.peak_mb, host.peak()),
            rise_mb=self.rise_mb,
            refitted=refitted,
        )


def _ignore(phase: Phase) -> None:
    pass


class Runner:
    """Runs fold-solves one after another. ``announce`` is told of each phase to which the limits apply."""

    def __init__(self, announce: Callable[[Phase], None] = _ignore) -> None:
        self._announce = announce
        self._cache = FoldCache()
        self._warm: set[str] = set()
        self._threads = 1
        self._trimmed_at = 0.0

    def run(self, job: Job, data: DataPayload) -> Finished:
        """Run the job. An exception becomes its status, beside whatever was measured before it."""
        so_far = _Measurements()
        try:
            answer = self._run(job, data, so_far)
        except Exception as error:
            text = str(error) if isinstance(error, MarginbenchError) else f"{type(error).__name__}: {error}"
            answer = so_far.answer(
                Status.OUT_OF_MEMORY if isinstance(error, MemoryError) else Status.ERROR,
                text[:_MESSAGE_CHARACTERS],
                traceback=traceback.format_exc(limit=-_TRACEBACK_FRAMES)[-_TRACEBACK_CHARACTERS:],
            )
        return Finished(answer=answer, leaked=not job.method.formulation.shipped and _leaked(so_far.baseline_mb))

    def run_or_raise(self, job: Job, data: DataPayload) -> Answer:
        """Run the job and let any exception through, for a debugger."""
        return self._run(job, data, _Measurements())

    def _run(self, job: Job, data: DataPayload, so_far: _Measurements) -> Answer:
        self._cache.drop_unused(job)
        self._warm_up(job)
        if host.reset_peak() > self._trimmed_at + _TRIM_MB or job.timed:
            host.release_memory()
            self._trimmed_at = host.reset_peak()
        self._announce(Phase.PREPARING)
        so_far.threads, so_far.started = self._threads, time.perf_counter()
        return _fold_solve(job, data, self._cache, so_far, self._announce)

    def _warm_up(self, job: Job) -> None:
        """Import and compile before any clock starts, by solving a tiny problem the same way."""
        method, formulation = job.method, job.method.formulation
        for target in (formulation.target, *(method.kernels.targets if method.kernels else ())):
            locate(target)
        # A user's code may be slow whatever the size, so it runs an extra time only for an exponent, under the limits.
        solves = formulation.shipped or job.timed
        identity = repr((formulation.name, formulation.target, warm_up_settings(method), solves))
        if identity in self._warm:
            return
        if solves:
            if not formulation.shipped:
                self._announce(Phase.WARMING_UP)
            with suppress(Exception):  # the real solve reports what matters
                _fold_solve(warm_up_job(method), DataPayload(dataset=None), FoldCache(), _Measurements(), _ignore)
        self._threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
        self._warm.add(identity)
        # A full garbage collection over the libraries' objects takes a large part of a second, inside whichever solve
        # it hits. Frozen objects are never scanned again.
        gc.collect()
        gc.freeze()


def _fold_solve(
    job: Job, data: DataPayload, cache: FoldCache, so_far: _Measurements, announce: Callable[[Phase], None]
) -> Answer:
    family, measures = job.method.family, so_far.measures
    _seed_global_generators(job)

    start = time.process_time()
    fold = cache.fold(job, data)
    measures |= compute_measures(family, fold.training, fold.test)
    built = family.build(job.method, fold.training)
    measures |= compute_measures(family, built)
    so_far.prepare_seconds, so_far.peak_mb = time.process_time() - start, host.peak()

    if job.timed:
        host.release_memory()
    so_far.baseline_mb = host.reset_peak()
    announce(Phase.SOLVING)
    fit = family.fit(built)
    so_far.rise_mb = max(0.0, host.peak() - so_far.baseline_mb)
    measures |= compute_measures(family, fit)
    if (certified := fit.certified) is not None:
        measures |= compute_measures(family, certified, certified.solution, certified.certificate)
    message = certified.message if certified else None

    if fit.predictor is None:
        return so_far.answer(fit.status, message)
    if job.fold.index is None:
        model = Refitted.of(fold.dataset, fold.prepared.encoder, fit.predictor, fold.classes)
        return so_far.answer(fit.status, message, has_model=True, refitted=pickle.dumps(model))
    scores: list[Record] = []
    for method in (job.method, *job.also_scored):
        if scores:
            announce(Phase.SCORING)
        evaluation = family.evaluate(replace(built, method=method), fit.predictor, fold.test)
        confusion = Confusion.of_labels(fold.prepared.test_labels, fold.classes[evaluation.predicted])
        scores.append(compute_measures(family, evaluation, confusion))
    return so_far.answer(fit.status, message, has_model=True, scores=scores)


def _seed_global_generators(job: Job) -> None:
    """Seed them for the fold, so that a classifier that draws from them does not depend on what ran before it."""
    # 28 bits of the protocol's hash leave room for the fold in NumPy's 32. Stored results depend on this very sum.
    seed = int(job.protocol.identity[:7], 16) + _SEEDS_PER_REPEAT * job.fold.repeat + (job.fold.index or 0)
    random.seed(seed)
    np.random.seed(seed)


def _leaked(baseline_mb: float) -> bool:
    """Whether the solve left so much memory in use that later ones need a new process."""
    if host.reset_peak() - baseline_mb < _LEAK_MB:
        return False
    gc.collect()
    host.release_memory()
    return host.reset_peak() - baseline_mb >= _LEAK_MB
