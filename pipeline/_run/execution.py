"""Running what a plan still lacks, and recording each outcome in the ledger as it arrives."""

import time
import typing
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import Any

from marginbench._plan.configuration import Configuration
from marginbench._plan.plan import Plan
from marginbench._run import refit, selection
from marginbench._run.cluster.backlog import Backlog, kind
from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.dispatch import Answered, Dispatcher, SweepInputs
from marginbench._run.resuming import Outcome, kept_outcomes
from marginbench._store import model
from marginbench._store.ledger import Ledger
from marginbench.tasks._families._base.axes import SOLVER
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.job import Fold, Job, sharing_solves
from marginbench.tasks._worker.measures import STATUS
from marginbench.tasks._worker.records import Record, records_of

_COMMIT_SECONDS = 0.2  # results are committed together, at most this often
# A rough model of a solve's seconds, until one of its kind has been measured. Only the order of the guesses matters.
_OVERHEAD_SECONDS = 1e-3
_SECONDS_PER_KERNEL_VALUE = 3e-8
_SECONDS_PER_UNKNOWN = 1e-6  # the tuned solvers and classifiers grow about linearly
_CONIC_SECONDS, _CONIC_EXPONENT = 1e-7, 2.3  # a conic solver grows a little faster than the square

Work = tuple[Configuration, Job]


class Display(typing.Protocol):
    """Where a running sweep shows its progress."""

    def say(self, message: str) -> None: ...

    def name(self, labels: Mapping[str, Any]) -> str: ...

    def outcome(self, labels: Mapping[str, Any], fold: Fold, answer: Answer) -> None: ...

    def progress(self, title: str, *, total: int, done: int) -> AbstractContextManager[Callable[[int], None]]: ...


@dataclass
class Tally:
    """The statuses of all the solves that a plan needed, how many gave a model, and how many ran this time."""

    statuses: Counter[Status] = field(default_factory=Counter)
    models: int = 0
    ran: int = 0


def execute(plan: Plan, ledger: Ledger, cluster: Cluster, display: Display, before_timing: Callable[[], None]) -> Tally:
    """Give every fold-solve of the plan an outcome: inner folds, then outer ones, the refit and timed solves."""
    run = _Execution(plan, ledger, cluster, display)
    configurations = plan.configurations
    run.stage("choosing", _inner_work(configurations))
    untimed = [configuration for configuration in configurations if not configuration.timed]
    models = run.stage("solving", run.outer_work(untimed))
    if plan.settings.refit and models:
        run.refit_best(untimed)
    if timed := [configuration for configuration in configurations if configuration.timed]:
        before_timing()
        models += run.stage("timing", run.outer_work(timed))
    return Tally(statuses=run.statuses, models=models, ran=run.ran)


def _inner_work(configurations: Sequence[Configuration]) -> Iterable[Work]:
    for configuration in configurations:
        yield from ((configuration, job) for job in selection.inner_jobs(configuration, configuration.folds))


class _Execution:
    """What the stages of one run share: the outcomes so far, and the way to the cluster and the ledger."""

    def __init__(self, plan: Plan, ledger: Ledger, cluster: Cluster, display: Display) -> None:
        self._plan, self._ledger, self._cluster, self._display = plan, ledger, cluster, display
        self._inputs = SweepInputs(payloads=plan.payloads, code=plan.code, limits=plan.settings.limits)
        self._outcomes = kept_outcomes(ledger.latest(), plan.settings.limits, cache(cluster.default_memory))
        self.statuses: Counter[Status] = Counter()
        self.ran = 0

    def outer_work(self, configurations: Sequence[Configuration]) -> list[Work]:
        """Record what inner cross-validation chose for each fold, and return the solves that follow."""
        work, choices, unchosen = [], [], []
        for configuration in configurations:
            for fold in configuration.folds:
                solve = selection.outer_solve(configuration, fold, self._outcomes)
                if solve.choice is not None:
                    choices.append(solve.choice)
                if solve.job is None:
                    unchosen.append((solve.key, {STATUS.name: solve.status}))
                else:
                    work.append((configuration, solve.job))
        self._ledger.record(unchosen)
        self._ledger.choose(choices)
        return work

    def stage(self, title: str, work: Iterable[Work]) -> int:
        """Give each job an outcome, and return how many have a model."""
        jobs: dict[str, Job] = {}
        owners: dict[Hashable, Configuration] = {}
        for configuration, job in work:
            jobs.setdefault(job.key, job)
            owners[kind(job)] = configuration
        if missing := [job for key, job in jobs.items() if key not in self._outcomes]:
            timed = missing[0].timed
            backlog = Backlog(sharing_solves(missing), self._estimates(jobs, owners), shuffle=timed)
            dispatcher = self._dispatcher(backlog, exclusive=timed and self._cluster.settings.time_alone)
            with self._display.progress(title, total=len(jobs), done=len(jobs) - len(missing)) as advance:
                self._record(iter(dispatcher), owners, advance)
        self.statuses.update(self._outcomes[key].status for key in jobs)
        return sum(self._outcomes[key].has_model for key in jobs)

    def refit_best(self, configurations: Sequence[Configuration]) -> None:
        """Fit the most accurate configuration on all rows, unless the folder has that model already."""
        best = selection.best_configuration(configurations, self._outcomes)
        candidate = selection.best_candidate(best, best.folds, self._outcomes)
        job = best.job(Fold(repeat=0, index=None), candidate)
        if refit.is_saved(self._plan, job):
            return
        self._display.say(f"Refitting the best configuration on all rows: {self._display.name(best.labels)}")
        backlog = Backlog([job], {kind(job): _guess_seconds(best)})
        ((_, answer),) = [pair for answered in self._dispatcher(backlog) for pair in answered]
        if answer.refitted is None:
            model.withdraw(self._plan.settings.output)
            self._display.say(f"The refit gave no model: {answer.status}: {answer.message}")
            self.statuses[Status.ERROR] += 1
        else:
            refit.save(self._plan, best, job, answer.refitted, selected=best.choices[candidate])

    def _dispatcher(self, backlog: Backlog, *, exclusive: bool = False) -> Dispatcher:
        return Dispatcher(self._cluster, self._inputs, backlog, self._display.say, exclusive=exclusive)

    def _record(
        self, answers: Iterable[Answered], owners: dict[Hashable, Configuration], advance: Callable[[int], None]
    ) -> None:
        unsaved: list[tuple[str, Record]] = []
        saved = 0.0
        try:
            for answered in answers:
                rows = [(row, record, answer) for job, answer in answered for row, record in records_of(job, answer)]
                for row, record, answer in rows:
                    unsaved.append((key := row.key, record))
                    self._outcomes[key] = Outcome.of(record)
                    self._display.outcome(owners[kind(row)].labels, row.fold, answer)
                if unsaved and time.monotonic() - saved > _COMMIT_SECONDS:
                    self._ledger.record(unsaved)
                    unsaved, saved = [], time.monotonic()
                self.ran += len(rows)
                advance(len(rows))
        finally:
            self._ledger.record(unsaved)

    def _estimates(self, jobs: dict[str, Job], owners: dict[Hashable, Configuration]) -> dict[Hashable, float]:
        """The seconds that each kind of job takes: the mean of its finished folds, or else a guess."""
        measured = defaultdict(list)
        for key, job in jobs.items():
            if key in self._outcomes:
                measured[kind(job)].append(self._outcomes[key].seconds)
        return {key: fmean(measured[key]) if key in measured else _guess_seconds(owners[key]) for key in owners}


def _guess_seconds(configuration: Configuration) -> float:
    shape = configuration.shape
    unknowns = shape.n_train * shape.n_classes
    solving = _SECONDS_PER_UNKNOWN * unknowns
    if configuration.methods[0].get(SOLVER) is not None:
        solving = _CONIC_SECONDS * unknowns**_CONIC_EXPONENT * max(shape.n_kernels, 1)
    return _OVERHEAD_SECONDS + _SECONDS_PER_KERNEL_VALUE * shape.n_kernels * shape.n_train**2 + solving
