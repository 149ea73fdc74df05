"""Running what a plan still lacks, and recording each outcome in the ledger as it arrives."""

import time
import typing
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import zip_longest
from math import ceil
from typing import Any

from marginbench._plan.configuration import Configuration
from marginbench._plan.plan import Plan
from marginbench._run import refit, selection
from marginbench._run.cluster.backlog import Backlog
from marginbench._run.cluster.connection import Cluster
from marginbench._run.ladders import Ladders
from marginbench._run.resuming import FAILED, Outcome, is_due, kept_outcomes
from marginbench._run.searches import Searches, Work
from marginbench._run.tracker import ProgressTracker
from marginbench._store import model, saved
from marginbench._store.ledger import Ledger
from marginbench.tasks._declarations.measures import HAS_MODEL, SCORING_FAILURE, STATUS
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer
from marginbench.tasks._worker.job import Fold, Job, sharing_solves
from marginbench.tasks._worker.records import Record, records_of

if typing.TYPE_CHECKING:
    from marginbench._run.cluster.dispatch import Answered, Dispatcher

# Results are committed together. Where a commit is slow, as on NFS, the wait between two grows to keep their share of
# the driver's time.
_LEAST_COMMIT_SECONDS, MOST_COMMIT_SECONDS = 0.2, 3.0
_COMMIT_SHARE = 0.05


class Display(typing.Protocol):
    """Where a running sweep shows its progress."""

    def say(self, message: str) -> None: ...

    def name(self, labels: Mapping[str, Any]) -> str: ...

    def outcome(self, labels: Mapping[str, Any], fold: Fold, answer: Answer) -> None: ...

    def progress(self, title: str, *, total: int, done: int) -> AbstractContextManager[Callable[[int], None]]: ...


@dataclass
class Tally:
    """The statuses of all the solves that a plan needed, how many gave a model, and how many ran this time.

    ``planned`` counts the folds that the plan has in the tables, with those that ``auto`` sizes chose.
    ``inner`` counts those of ``select``'s inner folds.
    ``kept`` counts those that ran again for what they lacked and failed, so that the earlier result stands.
    ``unchosen`` counts the folds that ended in an error because ``select`` had nothing to choose by.
    """

    statuses: Counter[Status] = field(default_factory=Counter)
    models: int = 0
    ran: int = 0
    planned: int = 0
    inner: int = 0
    kept: int = 0
    unchosen: int = 0

    def count(self, job: Job, outcome: Outcome) -> None:
        self.statuses[outcome.status] += 1
        self.inner += job.fold.inner is not None
        self.models += outcome.has_model and job.fold.inner is None

    @property
    def succeeded(self) -> bool:
        return self.models > 0 and not any((self.kept, self.unchosen, *(self.statuses[status] for status in FAILED)))


def execute(plan: Plan, ledger: Ledger, cluster: Cluster, display: Display, before_timing: Callable[[], None]) -> Tally:
    """Give every fold-solve of the plan an outcome: inner folds, then outer ones, the refit and timed solves."""
    refit.update_layout(plan)
    run = _Execution(plan, ledger, cluster, display)
    configurations, tally = plan.configurations, run.tally
    tally.planned = sum(len(each.folds) for each in configurations if not each.auto_seconds)
    run.search((each, fold) for each in configurations if each.selects for fold in each.folds)
    untimed = [configuration for configuration in configurations if not configuration.timed]
    run.stage("solving", run.outer_work(untimed))
    if plan.settings.refit and tally.models:
        run.refit_best(untimed)
    if timed := [configuration for configuration in configurations if configuration.timed]:
        before_timing()
        run.stage(
            "timing", run.outer_work([configuration for configuration in timed if not configuration.auto_seconds])
        )
        run.climb()
    return tally


class _Execution:
    """What the stages of one run share: the outcomes so far, and the way to the cluster and the ledger."""

    def __init__(self, plan: Plan, ledger: Ledger, cluster: Cluster, display: Display) -> None:
        self._plan, self._ledger, self._cluster, self._display = plan, ledger, cluster, display
        self._folder = plan.settings.output
        self._outcomes = kept_outcomes(ledger.latest(), plan.settings, memory := cache(cluster.default_memory))
        self._ladders = Ladders(plan.configurations, plan.settings, ledger, memory)
        self._searches = Searches(self._outcomes)
        self._chosen: dict[tuple[Configuration, Fold], str] = {}  # the key of each fold that selects
        self._tracker = ProgressTracker(self._folder, plan.configurations, self._searches.unproposed)
        self._times = self._tracker.pace.times
        self._tracker.pace.budget_seconds = self._ladders.budget
        self.tally = Tally()

    def search(self, folds: Iterable[tuple[Configuration, Fold]]) -> None:
        """Give an outcome to every inner solve of these folds."""
        self.stage("choosing", (work for place in folds for work in self._searches.begin(*place)))

    def outer_work(self, configurations: Sequence[Configuration]) -> Iterator[Work]:
        """The solves that follow from what inner cross-validation chose for each fold. The choices are recorded."""
        self._tracker.pace.forget(configurations)
        choices, unchosen = [], []
        for configuration in configurations:
            for fold in configuration.folds:
                if not configuration.selects:
                    yield configuration, configuration.job(fold)
                    continue
                solve = self._searches.by_fold.pop((configuration, fold)).outer_solve(self._outcomes)
                self._chosen[configuration, fold] = solve.key
                choices.append(solve.choice)
                if solve.job is None:
                    unchosen.append((solve.key, {STATUS.name: solve.status, HAS_MODEL.name: False}))
                    self.tally.unchosen += solve.status is Status.ERROR
                else:
                    yield configuration, solve.job
        self._ledger.record(unchosen)
        self._ledger.choose(choices)

    def stage(self, title: str, work: Iterable[Work]) -> None:
        """Give an outcome to each job, and to those that searches go on to propose."""
        keys, unproposed = set[str](), self._searches.unproposed
        due = self._sort_out(work, keys)
        self._tracker.write(now=True)
        if not due:
            return
        timed, done, total = due[0].timed, len(keys) - len(due), len(keys) + (later := unproposed.total())
        if not later:
            keys.clear()  # to save memory
        backlog = Backlog(sharing_solves(due), self._times, shuffle=timed)
        del due  # or every job would stay in memory after it has been answered
        dispatcher = self._dispatcher(backlog, exclusive=timed and self._cluster.settings.time_alone)
        with self._display.progress(title, total=total, done=done) as advance, closing(dispatcher.answers()) as answers:

            def after(jobs: Sequence[Job]) -> None:
                seen = len(keys)
                due = self._sort_out([work for job in jobs if later for work in self._searches.after(job)], keys)
                backlog.add(sharing_solves(due))
                advance(len(jobs) + len(keys) - seen - len(due))

            self._record(answers, after)

    def climb(self) -> None:
        """Run the series with ``auto`` sizes. Each choice of theirs is added to the ledger's plan before it runs."""
        if not (ladders := self._ladders):
            return
        ladders.outcomes |= self._outcomes  # with this run's, where listed sizes are among theirs
        self._plan, self._outcomes = replace(self._plan, settings=ladders.settings), ladders.outcomes
        keys, pace = set[str](), self._tracker.pace

        def due(rungs: Sequence[Configuration]) -> list[Job]:
            if rungs:
                self._ledger.extend([rung.entry() for rung in rungs])
            pace.budget_seconds = ladders.seconds_left
            return sharing_solves(self._sort_out(((rung, rung.job(f)) for rung in rungs for f in rung.folds), keys))

        if backlog := Backlog(due(ladders.begin()), self._times, shuffle=True):
            dispatcher = self._dispatcher(backlog, exclusive=self._cluster.settings.time_alone)
            total, title = ceil(ladders.budget), "timing, in seconds of budget"
            progress = self._display.progress(title, total=total, done=total - ceil(pace.budget_seconds))
            with progress as advance, closing(dispatcher.answers()) as answers:

                def after(jobs: Sequence[Job]) -> None:
                    before = ceil(pace.budget_seconds)
                    backlog.add(due(ladders.after(job.key for job in jobs)))
                    advance(before - ceil(pace.budget_seconds))

                self._record(answers, after)
        self.tally.planned += ladders.fold_solves

    def _sort_out(self, work: Iterable[Work], keys: set[str]) -> list[Job]:
        """Tally the jobs whose outcomes stand, and return the others. ``keys`` has those seen so far, and grows."""
        missing = []
        for configuration, job in work:
            earlier = self._outcomes.get(key := job.key)
            self._times.expect(configuration, job, earlier.seconds if earlier else None)
            if key in keys:
                continue
            keys.add(key)
            if due := is_due(job, earlier):
                # The new record takes the place of the earlier one, so it needs that one's files too.
                missing.append(replace(job, save=job.save | earlier.saved) if earlier else job)
            elif earlier is not None:
                self.tally.count(job, earlier)
            self._tracker.expect(configuration, job, earlier, due=due)
        return missing

    def refit_best(self, configurations: Sequence[Configuration]) -> None:
        """Fit the best configuration on all rows, unless the folder has that model already."""
        keys = {
            each: [self._chosen.get((each, fold)) or each.job(fold).key for fold in each.folds]
            for each in configurations
        }
        if (best := selection.best_configuration(keys, self._outcomes)) is None:
            self._fail_refit(f"no configuration has {self._plan.settings.metric.name} to choose by")
            return
        if best.template.search:  # its folds tried different candidates, so all the rows get a search of their own
            self.search([place := (best, refit.ALL_ROWS)])
            candidate = self._searches.by_fold[place].outer_solve(self._outcomes).candidate
        else:
            candidate = selection.best_on_all_folds(best, self._outcomes)
        job = best.job(refit.ALL_ROWS, candidate)
        if refit.is_saved(self._plan, job):
            return
        hide = self._plan.settings.secrets.hide
        self._display.say(hide(f"Refitting the best configuration on all rows: {self._display.name(best.labels)}"))
        self._times.expect(best, job)
        backlog = Backlog([job], self._times)
        ((_, answer),) = [pair for answered in self._dispatcher(backlog).answers() for pair in answered]
        if answer.refitted is None:
            self._fail_refit(hide(f"{answer.status}: {answer.message}"))
        else:
            refit.save(self._plan, best, candidate, job, answer.refitted)

    def _fail_refit(self, cause: str) -> None:
        model.withdraw(self._folder)
        self._display.say(f"The refit gave no model: {cause}")
        self.tally.statuses[Status.ERROR] += 1

    def _dispatcher(self, backlog: Backlog, *, exclusive: bool = False) -> "Dispatcher":
        from marginbench._run.cluster.dispatch import Dispatcher  # Dask is slow to import, and may not be needed

        self._cluster.check_memory(self._plan.settings.limits.memory, alone=exclusive)
        return Dispatcher(self._cluster, self._plan, backlog, self._display.say, exclusive=exclusive)

    def _record(self, answers: Iterable["Answered"], after: Callable[[Sequence[Job]], None]) -> None:
        """Tell ``after`` of the answers' rows as they come, and commit them.

        What ``after`` adds to the plan is in the ledger first, so a kill between rounds does not look like the end.
        """
        uncommitted: list[tuple[str, Record]] = []
        next_commit = 0.0
        try:
            for answered in answers:
                for job, answer in answered:
                    uncommitted += self._accept(job, answer)
                after([row for job, _ in answered for row in job.rows()])
                if uncommitted and (start := time.monotonic()) > next_commit:
                    self._ledger.record(uncommitted)
                    wait = max((time.monotonic() - start) / _COMMIT_SHARE, _LEAST_COMMIT_SECONDS)
                    uncommitted, next_commit = [], time.monotonic() + min(wait, MOST_COMMIT_SECONDS)
                self._tracker.write()
        finally:
            self._ledger.record(uncommitted)
            self._tracker.write(now=True)

    def _accept(self, job: Job, answer: Answer) -> Iterator[tuple[str, Record]]:
        """Take note of an answer, write its files, and give the records to commit."""
        for (row, record), files in zip_longest(records_of(job, answer), answer.files):
            key, configuration = row.key, self._times.configuration_of(row)
            earlier = self._outcomes.get(key)
            stopped = SCORING_FAILURE.name in record  # other rows of the solve may have been scored before that
            shown = replace(answer, scoring_failure=None) if answer.scoring_failure and not stopped else answer
            self._display.outcome(configuration.labels, row.fold, shown)
            self._tracker.observe(configuration, row, answer, again=earlier is not None)
            self.tally.ran += 1
            if earlier is not None and (not answer.has_model or (stopped and earlier.has_worst_case)):
                self.tally.kept += 1
                self.tally.count(row, earlier)
                continue
            if files:
                record[saved.FIELD] = saved.write_all(self._folder, files)
                record[saved.POSITIONS] = row.protocol.positions
            self._outcomes[key] = Outcome.of(record, self._plan.settings)
            self.tally.count(row, self._outcomes[key])
            yield key, record
