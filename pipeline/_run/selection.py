"""Choosing by the sweep's metric: a fold's settings from its inner folds, and a sweep's best configuration."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from marginbench._analysis.statistics import TIE_DECIMALS
from marginbench._config.argument_grids import arguments_label
from marginbench._plan.configuration import Configuration
from marginbench._run.resuming import Outcome
from marginbench._store.choices import Choice
from marginbench._store.inner_solves import NO_WORST_CASE
from marginbench.tasks._declarations.class_totals import stacked
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._declarations.measures import WORST_CASE, Measure
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families.registry import label_blind_defaults
from marginbench.tasks._worker.job import Fold, Job
from marginbench.tasks._worker.records import InnerFailure, Tuning, compute_measures
from marginbench.tasks._worst_case.bracket import AttackKind, weakness

Outcomes = Mapping[str, Outcome]


@dataclass(frozen=True, kw_only=True)
class OuterSolve:
    """What follows from one fold's inner solves.

    ``job`` is None if none of them gave a score. The fold's row then has ``status``, that of the first that failed.
    """

    choice: Choice
    job: Job | None
    status: Status

    @property
    def key(self) -> str:
        return self.choice.key


def inner_jobs(configuration: Configuration, folds: Sequence[Fold]) -> Iterator[Job]:
    """The solves that the choices for these folds rest on. None of them sees an outer test row."""
    if configuration.selects:
        for fold in folds:
            for candidate in range(len(configuration.methods)):
                yield from configuration.inner_jobs(fold, candidate)


def outer_solve(configuration: Configuration, fold: Fold, outcomes: Outcomes) -> OuterSolve:
    """The choice for a fold of a configuration that selects. ``outcomes`` must hold all of its ``inner_jobs``."""
    candidate = best_candidate(configuration, [fold], outcomes)
    job = configuration.job(fold, candidate)
    keys = [inner_job.key for inner_job in inner_jobs(configuration, [fold])]
    inner = [outcomes[key] for key in keys]
    chosen = any(outcome.score is not None for outcome in inner)
    choice = Choice(
        configuration=configuration.id,
        repeat=fold.repeat,
        fold=fold.index or 0,
        # A failure gets a separate key, so that a sweep without `select` does not take it for that solve's result.
        key=job.key if chosen else digest(job.key, configuration.id),
        selected=configuration.stored_choice(candidate) if chosen else {},
        note=_note(inner, configuration.metric, chosen=chosen),
        tuning=compute_measures(job.method.family, tuning=_tuning(configuration, keys, inner)),
    )
    status = next((outcome.status for outcome in inner if not outcome.has_model), Status.ERROR)
    return OuterSolve(choice=choice, job=job if chosen else None, status=status)


def _note(inner: Sequence[Outcome], metric: Measure, *, chosen: bool) -> str | None:
    """What went wrong in a fold's inner solves, for its row's ``message``."""
    if not chosen and (reasons := [outcome.no_score for outcome in inner if outcome.no_score]):
        return f"no inner solve gave {metric.name}: {reasons[0]}"
    if failed := [outcome for outcome in inner if not outcome.has_model]:
        return (
            f"{len(failed)} of {len(inner)} inner solves gave no model, first {failed[0].status}: {failed[0].message}"
        )
    if stopped := [outcome.scoring_failure for outcome in inner if outcome.scoring_failure]:
        return f"{len(stopped)} of {len(inner)} inner solves gave no worst case, first {stopped[0]}"
    return None


def _tuning(configuration: Configuration, keys: Sequence[str], inner: Sequence[Outcome]) -> Tuning:
    """What a fold's inner solves took, and which failed. They are in the order of ``inner_jobs``."""
    failures = []
    for number, (key, outcome) in enumerate(zip(keys, inner, strict=True)):
        if not outcome.has_model or outcome.scoring_failure:
            position, inner_fold = divmod(number, configuration.inner_folds)
            failure = InnerFailure(
                key=key,
                candidate=arguments_label(configuration.candidates[position].selected) or "",
                position=position,
                inner_fold=inner_fold,
                status=NO_WORST_CASE if outcome.has_model else outcome.status.value,
                message=outcome.no_score or outcome.scoring_failure if outcome.has_model else outcome.message,
            )
            failures.append(failure)
    times = [outcome.work_seconds for outcome in inner if outcome.work_seconds is not None]
    return Tuning(
        tune_seconds=sum(times) if len(times) == len(inner) else None,
        inner_id=digest(keys),
        inner_solves=len(inner),
        inner_failures=failures or None,
    )


def best_candidate(configuration: Configuration, folds: Sequence[Fold], outcomes: Outcomes) -> int:
    """The candidate with the best score on the inner folds of ``folds``; the first of any that tie."""

    def standing(candidate: int) -> tuple[int, float]:
        keys = [job.key for fold in folds for job in configuration.inner_jobs(fold, candidate)]
        return _standing(keys, outcomes, configuration.metric)

    return max(range(len(configuration.candidates)), key=standing)


def best_configuration(configurations: Sequence[Configuration], outcomes: Outcomes) -> Configuration | None:
    """The configuration with the best score, among those that predict by no rule that looks at the true label.

    By a worst-case metric it is the best under the largest attack, since the smallest would always win. It is None if
    none has a score.
    """
    scores = {}
    for configuration in configurations:
        if label_blind_defaults(configuration.labels):
            continue
        keys = [
            (outer_solve(configuration, fold, outcomes) if configuration.selects else configuration.job(fold)).key
            for fold in configuration.folds
        ]
        if any(key in outcomes and outcomes[key].score is not None for key in keys):
            radius = configuration.methods[0].attack_radius if configuration.metric in WORST_CASE else 0.0
            scores[configuration] = radius, _standing(keys, outcomes, configuration.metric)
    return max(scores, key=scores.__getitem__, default=None)


def _standing(keys: Sequence[str], outcomes: Outcomes, metric: Measure) -> tuple[int, float]:
    """What the solves are ranked by: the strength of their attack, since a weaker one flatters, and then their score.

    A solve without a score counts as the worst. The score is rounded, so that the order of a sum cannot break a tie.
    """
    scored = [outcomes[key] for key in keys if key in outcomes and outcomes[key].score is not None]
    if not scored:
        return -len(AttackKind), metric.least
    if metric.pooled:
        totals = stacked([outcome.totals for outcome in scored if outcome.totals is not None])
        score = float(metric.pooled(totals.sum(axis=0)))
    else:
        score = fmean(outcome.score for outcome in scored if outcome.score is not None)
    weakest = max((weakness(outcome.attack) for outcome in scored if outcome.attack), default=0)
    return -weakest, round(metric.least + (score - metric.least) * len(scored) / len(keys), TIE_DECIMALS)
