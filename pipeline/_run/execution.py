"""Running what a plan still lacks, and recording each outcome in the ledger as it arrives."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean
from typing import Any

from marginbench._outputs.terminal import Terminal
from marginbench._plan.plan import Configuration, Plan
from marginbench._run import refit, selection
from marginbench._run.cluster.backlog import Backlog, kind
from marginbench._run.cluster.connection import Cluster
from marginbench._run.cluster.dispatch import Dispatcher, Shipment
from marginbench._run.resuming import Outcome, standing
from marginbench._store.ledger import Choice, Ledger
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.job import Fold, Job, Record, digest

_COMMIT_SECONDS = 0.2
Work = tuple[Configuration, Job]


@dataclass
class Tally:
    """The outcomes of all the solves that a plan needed, how many gave a model, and how many ran this time."""

    statuses: Counter[Status] = field(default_factory=Counter)
    models: int = 0
    ran: int = 0


class Execution:
    def __init__(self, plan: Plan, ledger: Ledger, cluster: Cluster, terminal: Terminal) -> None:
        self._plan, self._ledger, self._cluster, self._terminal = plan, ledger, cluster, terminal
        self._shipment = Shipment(payloads=plan.payloads, code=plan.code, limits=plan.settings.limits)
        self._outcomes = standing(ledger.latest(), plan.settings.limits, cache(cluster.default_memory))
        self._tally = Tally()

    def run(self, before_timing: Callable[[], None]) -> Tally:
        configurations = self._plan.configurations
        self._stage("choosing", ((c, job) for c in configurations for job in selection.inner_jobs(c)))
        untimed = [c for c in configurations if c.protocol.size is None]
        self._tally.models = self._stage("solving", self._outer(untimed))
        if self._plan.settings.refit and self._tally.models:
            self._refit(selection.best(untimed, self._outcomes))
        if timed := [c for c in configurations if c.protocol.size is not None]:
            before_timing()
            self._tally.models += self._stage("timing", self._outer(timed))
        return self._tally

    def _outer(self, configurations: Sequence[Configuration]) -> list[Work]:
        work, choices = [], []
        for configuration in configurations:
            for fold in configuration.folds:
                candidate = selection.choose(configuration, [fold], self._outcomes)
                job = configuration.job(fold, candidate)
                if configuration.selects:
                    choices.append(self._choice(configuration, job, configuration.choices[candidate]))
                if not configuration.selects or choices[-1].selected:
                    work.append((configuration, job))
        self._ledger.choose(choices)
        return work

    def _choice(self, configuration: Configuration, job: Job, selected: Mapping[str, Any]) -> Choice:
        """With no inner model at all there is nothing to choose by, and the fold ends as its inner solves did."""
        failed, count = selection.failures(configuration, job.fold, self._outcomes)
        key, note = job.key, None
        if failed:
            note = f"{len(failed)} of {count} inner solves gave no model, first {failed[0].status}: {failed[0].message}"
        if len(failed) == count:
            key, selected = digest(job.key, configuration.id), {}
            self._ledger.record([(key, {"status": failed[0].status.value})])
        repeat, fold = job.fold.repeat, job.fold.index or 0
        return Choice(configuration=configuration.id, repeat=repeat, fold=fold, key=key, selected=selected, note=note)

    def _stage(self, title: str, work: Iterable[Work]) -> int:
        """Give each job an outcome, and return how many have a model."""
        jobs: dict[str, Job] = {}
        owners: dict[Hashable, Configuration] = {}
        for configuration, job in work:
            jobs.setdefault(job.key, job)
            owners[kind(job)] = configuration
        if missing := [job for key, job in jobs.items() if key not in self._outcomes]:
            timed = missing[0].timed
            backlog = Backlog(missing, self._estimates(jobs, owners), shuffle=timed)
            dispatcher = self._dispatcher(backlog, exclusive=timed and self._cluster.settings.time_alone)
            with self._terminal.progress(title, total=len(jobs), done=len(jobs) - len(missing)) as advance:
                self._record(dispatcher, owners, advance)
        self._tally.statuses.update(self._outcomes[key].status for key in jobs)
        return sum(self._outcomes[key].accuracy is not None for key in jobs)

    def _dispatcher(self, backlog: Backlog, *, exclusive: bool = False) -> Iterator[list[tuple[Job, Record]]]:
        return iter(Dispatcher(self._cluster, self._shipment, backlog, self._terminal.say, exclusive=exclusive))

    def _record(
        self,
        dispatcher: Iterable[list[tuple[Job, Record]]],
        owners: dict[Hashable, Configuration],
        advance: Callable[[int], None],
    ) -> None:
        unsaved: list[tuple[str, Record]] = []
        saved = 0.0
        try:
            for ended in dispatcher:
                for job, record in ended:
                    record = {name: value for name, value in record.items() if value is not None}
                    if job.method.formulation.family in ("robust", "mkl"):
                        record["problem"] = job.problem
                    unsaved.append((key := job.key, record))
                    self._outcomes[key] = Outcome.of(record)
                    self._terminal.outcome(owners[kind(job)].labels, job.fold, record)
                if unsaved and time.monotonic() - saved > _COMMIT_SECONDS:
                    self._ledger.record(unsaved)
                    unsaved, saved = [], time.monotonic()
                self._tally.ran += len(ended)
                advance(len(ended))
        finally:
            self._ledger.record(unsaved)

    def _estimates(self, jobs: dict[str, Job], owners: dict[Hashable, Configuration]) -> dict[Hashable, float]:
        measured = defaultdict(list)
        for key, job in jobs.items():
            if key in self._outcomes:
                measured[kind(job)].append(self._outcomes[key].seconds)
        return {name: fmean(measured[name]) if name in measured else _guess(owner) for name, owner in owners.items()}

    def _refit(self, configuration: Configuration) -> None:
        candidate = selection.choose(configuration, configuration.folds, self._outcomes)
        job = configuration.job(Fold(repeat=0, index=None), candidate)
        if refit.is_saved(self._plan, job):
            return
        self._terminal.say(f"Refitting the best configuration on all rows: {self._terminal.name(configuration.labels)}")
        backlog = Backlog([job], {kind(job): _guess(configuration)})
        ((_, record),) = [pair for ended in self._dispatcher(backlog) for pair in ended]
        if "model" not in record:
            refit.withdraw(self._plan.settings.output)
            self._terminal.say(f"The refit gave no model: {record['status']}: {record.get('message')}")
            self._tally.statuses[Status.ERROR] += 1
            return
        refit.save(self._plan, configuration, job, record["model"], selected=configuration.choices[candidate])


def _guess(configuration: Configuration) -> float:
    """Rough seconds for a solve that nothing has measured yet. Only the order matters."""
    shape, method = configuration.shape, configuration.methods[0]
    unknowns = shape.n_train * shape.n_classes
    kernels = shape.n_kernels * shape.n_train**2 * 3e-8
    return 1e-3 + kernels + (1e-7 * unknowns**2.3 * max(shape.n_kernels, 1) if method.solver else 1e-6 * unknowns)
