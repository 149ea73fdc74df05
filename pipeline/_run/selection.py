"""Choosing by accuracy: a fold's settings from its inner folds, and a sweep's best configuration."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from marginbench._plan.plan import Configuration
from marginbench._run.resuming import Outcome
from marginbench.tasks._worker.job import Fold, Job


def inner_jobs(configuration: Configuration) -> Iterator[Job]:
    """The solves that the configuration's choices rest on. None of them sees an outer test row."""
    if configuration.selects:
        for fold in configuration.folds:
            for candidate in range(len(configuration.methods)):
                yield from configuration.inner_jobs(fold, candidate)


def choose(configuration: Configuration, folds: Sequence[Fold], outcomes: Mapping[str, Outcome]) -> int:
    """The candidate with the best mean accuracy on the inner folds of ``folds``; the first of any that tie."""
    if not configuration.selects:
        return 0

    def score(candidate: int) -> float:
        return _accuracy([job for fold in folds for job in configuration.inner_jobs(fold, candidate)], outcomes)

    return max(range(len(configuration.methods)), key=score)


def failures(configuration: Configuration, fold: Fold, outcomes: Mapping[str, Outcome]) -> tuple[list[Outcome], int]:
    """The fold's inner solves that gave no model, and the number of all its inner solves."""
    candidates = range(len(configuration.methods))
    inner = [outcomes[job.key] for candidate in candidates for job in configuration.inner_jobs(fold, candidate)]
    return [outcome for outcome in inner if outcome.accuracy is None], len(inner)


def best(configurations: Sequence[Configuration], outcomes: Mapping[str, Outcome]) -> Configuration:
    def score(configuration: Configuration) -> float:
        jobs = [configuration.job(fold, choose(configuration, [fold], outcomes)) for fold in configuration.folds]
        return _accuracy(jobs, outcomes)

    return max(configurations, key=score)


def _accuracy(jobs: Sequence[Job], outcomes: Mapping[str, Outcome]) -> float:
    """A solve that gave no model counts as all wrong. Rounded, so that the order of a sum cannot break a tie."""
    return round(fmean(outcomes[job.key].accuracy or 0.0 if job.key in outcomes else 0.0 for job in jobs), 12)
