"""One fold-solve from end to end: fold, kernels, solve, certificate, scores."""

import gc
import math
import pickle
import random
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_info

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._kernels.spec import bank
from marginbench.tasks._worker import host
from marginbench.tasks._worker.classifier_trial import BaselineTrial, ClassifierTrial
from marginbench.tasks._worker.fold_cache import FoldCache
from marginbench.tasks._worker.job import Data, Fold, Job, Protocol, Record, Size
from marginbench.tasks._worker.mkl_trial import MKLTrial
from marginbench.tasks._worker.refitted import Refitted
from marginbench.tasks._worker.robust_trial import RobustTrial
from marginbench.tasks._worker.trial import Trial

_TRIALS: dict[str, Callable[..., Trial]] = {
    "robust": RobustTrial,
    "mkl": MKLTrial,
    "baseline": BaselineTrial,
    "classifier": ClassifierTrial,
}
_WARM_UP = Protocol(dataset=None, size=Size(axis="examples", examples=18, classes=3, kernels=2))
_TRIM_MB = 10.0
_LEAK_MB = 100.0
_MESSAGE_LENGTH = 1000


class Runner:
    """Runs fold-solves one after another. ``clock`` hears of each phase to which the limits apply."""

    def __init__(self, clock: Callable[[str], None] = lambda phase: None) -> None:
        self._clock = clock
        self._cache = FoldCache()
        self._warm: set[object] = set()
        self._threads = 1
        self._trimmed_at = 0.0
        self._baseline = math.inf

    def record(self, job: Job, data: Data) -> Record:
        """The job's record. An exception becomes its status, beside whatever was measured before it."""
        record: Record = {}
        try:
            self.run(job, data, record)
        except Exception as error:
            text = str(error) if isinstance(error, MarginbenchError) else f"{type(error).__name__}: {error}"
            record = {name: value for name, value in record.items() if name != "kernel_weights"}
            record["status"] = (Status.OUT_OF_MEMORY if isinstance(error, MemoryError) else Status.ERROR).value
            record["message"] = text[:_MESSAGE_LENGTH]
            record["traceback"] = traceback.format_exc(limit=-30)[-20 * _MESSAGE_LENGTH :]
        if not job.method.formulation.shipped and self._leaked():
            record["leaked"] = True
        return record

    def _leaked(self) -> bool:
        """Whether the solve left so much behind that later ones need a new process."""
        if host.reset_peak() - self._baseline < _LEAK_MB:
            return False
        gc.collect()
        host.release_memory()
        return host.reset_peak() - self._baseline >= _LEAK_MB

    def run(self, job: Job, data: Data, record: Record) -> None:
        """Fill ``record`` step by step, and let any exception through."""
        self._baseline = math.inf
        self._cache.keep_for(job)
        self._warm_up(job)
        self._start_measuring(job)
        record["threads"] = self._threads
        self._clock("preparing")
        wall = time.perf_counter()
        try:
            self._steps(job, data, self._cache, record)
        finally:
            record["wall_seconds"] = time.perf_counter() - wall
            record["peak_mb"] = max(record.get("peak_mb", 0.0), host.peak())

    def _steps(self, job: Job, data: Data, cache: FoldCache, record: Record) -> None:
        # A classifier that draws from the global generators must not depend on what ran before it.
        seed = int(job.protocol.identity[:7], 16) + 1000 * job.fold.repeat + (job.fold.index or 0)
        random.seed(seed)
        np.random.seed(seed)
        start = time.process_time()
        fold = cache.prepared(job, data)
        trial = _TRIALS[job.method.formulation.family](job, fold, lambda: cache.kernels(job, fold))
        record.update(n_train=len(fold.train), n_test=len(fold.test), n_classes=len(trial.classes))
        record["n_kernels"] = len(job.method.kernels.members) if job.method.kernels else None
        record.update(trial.prepare(), prepare_seconds=time.process_time() - start, peak_mb=host.peak())
        if job.timed:
            host.release_memory()
        self._baseline = host.reset_peak()
        if cache is self._cache:
            self._clock("solving")
        record.update(trial.solve(), rise_mb=max(0.0, host.peak() - self._baseline))
        if trial.predictor is None:
            return
        if job.fold.index is None:
            record["model"] = pickle.dumps(Refitted.of(cache.dataset, fold.encoder, trial.predictor, trial.classes))
        else:
            record.update(trial.score())

    def _warm_up(self, job: Job) -> None:
        """Import and compile before any clock starts, by solving a tiny problem the same way."""
        method, formulation = job.method, job.method.formulation
        # A user's code may be slow whatever the size, so it runs an extra time only for an exponent, under the limits.
        rehearse = formulation.shipped or job.timed
        identity = (formulation.name, formulation.target, method.solver, method.loss, method.norm > 1, rehearse)
        for target in (formulation.target, *(method.kernels.targets if method.kernels else ())):
            locate(target)
        if identity in self._warm:
            return
        if rehearse:
            if not formulation.shipped:
                self._clock("warming up")
            tiny = replace(method, kernels=method.kernels and bank(2), r_a=0.9, c=1.0, nu=0.05, tol=1e-3)
            tiny = replace(tiny, radius=0.1 if "radius" in formulation.axes else 0.0)
            rehearsal = Job(protocol=_WARM_UP, fold=Fold(repeat=0, index=0), method=tiny, data="")
            with suppress(Exception):  # the real solve reports what matters
                self._steps(rehearsal, Data(dataset=None), FoldCache(), {})
        self._threads = max((pool["num_threads"] for pool in threadpool_info()), default=1)
        self._warm.add(identity)
        # A full collection over the libraries' objects takes a large part of a second, inside whichever solve it hits.
        gc.collect()
        gc.freeze()

    def _start_measuring(self, job: Job) -> None:
        if host.reset_peak() > self._trimmed_at + _TRIM_MB or job.timed:
            host.release_memory()
            self._trimmed_at = host.reset_peak()
