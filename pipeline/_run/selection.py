"""Choosing by accuracy: a fold's settings from its inner folds, and a sweep's best configuration."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from marginbench._analysis.statistics import TIE_DECIMALS
from marginbench._plan.configuration import Configuration
from marginbench._run.resuming import Outcome
from marginbench._store.ledger import Choice
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families.registry import label_blind_defaults
from marginbench.tasks._worker.job import Fold, Job
from marginbench.tasks._worker.keys import digest

Outcomes = Mapping[str, Outcome]


@dataclass(frozen=True, kw_only=True)
class OuterSolve:
    """What gives one fold its row in the results.

    Attributes:
        key: The key of that row.
        job: The solve to run. None if no inner solve gave a model, since there is then nothing to choose by.
        status: In that case the row's status, which is that of the first inner solve.
        choice: What inner cross-validation chose, if the configuration has candidates.
    """

    key: str
    job: Job | None
    status: Status | None = None
    choice: Choice | None = None


def inner_jobs(configuration: Configuration, folds: Sequence[Fold]) -> Iterator[Job]:
    """The solves that the choices for these folds rest on. None of them sees an outer test row."""
    if configuration.selects:
        for fold in folds:
            for candidate in range(len(configuration.methods)):
                yield from configuration.inner_jobs(fold, candidate)


def outer_solve(configuration: Configuration, fold: Fold, outcomes: Outcomes) -> OuterSolve:
    """The fold's solve and key. ``outcomes`` must hold all of the fold's ``inner_jobs``."""
    candidate = best_candidate(configuration, [fold], outcomes)
    job = configuration.job(fold, candidate)
    if not configuration.selects:
        return OuterSolve(key=job.key, job=job)
    inner = [outcomes[inner_job.key] for inner_job in inner_jobs(configuration, [fold])]
    failed = [outcome for outcome in inner if not outcome.has_model]
    chosen, note = len(failed) < len(inner), None
    if failed:
        first = f"first {failed[0].status}: {failed[0].message}"
        note = f"{len(failed)} of {len(inner)} inner solves gave no model, {first}"
    choice = Choice(
        configuration=configuration.id,
        repeat=fold.repeat,
        fold=fold.index or 0,
        # A failure gets a separate key, so that a sweep without `select` does not take it for that solve's result.
        key=job.key if chosen else digest(job.key, configuration.id),
        selected=configuration.choices[candidate] if chosen else {},
        note=note,
    )
    if chosen:
        return OuterSolve(key=choice.key, job=job, choice=choice)
    return OuterSolve(key=choice.key, job=None, status=failed[0].status, choice=choice)


def best_candidate(configuration: Configuration, folds: Sequence[Fold], outcomes: Outcomes) -> int:
    """The candidate with the best mean accuracy on the inner folds of ``folds``; the first of any that tie."""
    if not configuration.selects:
        return 0

    def score(candidate: int) -> float:
        keys = [job.key for fold in folds for job in configuration.inner_jobs(fold, candidate)]
        return _mean_accuracy(keys, outcomes)

    return max(range(len(configuration.methods)), key=score)


def best_configuration(configurations: Sequence[Configuration], outcomes: Outcomes) -> Configuration:
    """The most accurate of those whose accuracy is their model's own, since no rule of theirs looks at the label."""

    def score(configuration: Configuration) -> float:
        keys = [outer_solve(configuration, fold, outcomes).key for fold in configuration.folds]
        return _mean_accuracy(keys, outcomes)

    return max((own for own in configurations if not label_blind_defaults(own.labels)), key=score)


def _mean_accuracy(keys: Sequence[str], outcomes: Outcomes) -> float:
    """A solve that gave no model counts as all wrong. Rounded, so that the order of a sum cannot break a tie."""
    return round(fmean(outcomes[key].accuracy if key in outcomes else 0.0 for key in keys), TIE_DECIMALS)
