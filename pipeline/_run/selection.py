"""Choosing by the sweep's metric: a fold's settings from its inner folds, and a sweep's best configuration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from marginbench._analysis.statistics import TIE_DECIMALS
from marginbench._config.argument_grids import arguments_label
from marginbench._plan.candidates import Candidate
from marginbench._plan.configuration import Configuration, choice_of
from marginbench._plan.samplers import Sampler
from marginbench._run.resuming import Outcome, is_due
from marginbench._store.choices import Choice
from marginbench._store.inner_solves import NO_SCORE, NO_WORST_CASE
from marginbench.tasks._declarations.axes import ATTACK_RADIUS, TRAIN_SHARE
from marginbench.tasks._declarations.class_totals import stacked
from marginbench.tasks._declarations.keys import digest
from marginbench.tasks._declarations.measures import WORST_CASE, Measure
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families.registry import label_blind_defaults
from marginbench.tasks._worker.job import Fold, Job
from marginbench.tasks._worker.records import InnerFailure, Trial, Tuning, compute_measures
from marginbench.tasks._worst_case.bracket import AttackKind, weakness

Outcomes = Mapping[str, Outcome]


@dataclass(frozen=True, kw_only=True)
class OuterSolve:
    """What follows from one fold's inner solves.

    ``job`` is None if none of them gave a score. The fold's row then has ``status``, that of the first that failed.
    """

    choice: Choice
    candidate: Candidate
    job: Job | None
    status: Status

    @property
    def key(self) -> str:
        return self.choice.key


class FoldSearch:
    """The candidates that one fold of a configuration tries, as its sampler proposes them round by round."""

    def __init__(self, configuration: Configuration, fold: Fold) -> None:
        self.configuration, self.fold = configuration, fold
        self.trials: Sequence[Candidate] = ()
        self._sampler: Sampler[Candidate] | None = configuration.sampler(fold)
        self._round: Sequence[Candidate] = ()

    @property
    def solves_to_propose(self) -> int:
        return (self.configuration.budget - len(self.trials)) * self.configuration.inner_folds

    def next_round(self, outcomes: Outcomes) -> list[Job]:
        """The inner solves of the next candidates. ``outcomes`` must hold those of the earlier ones."""
        assert self._sampler is not None
        metric = self.configuration.metric
        self._round = self._sampler.propose([_standing(self.keys(each), outcomes, metric)[1] for each in self._round])
        self.trials = (*self.trials, *self._round) if self.trials else self._round
        if not self.solves_to_propose:
            self._sampler = None  # to free its study
        return [job for candidate in self._round for job in self.configuration.inner_jobs(self.fold, candidate)]

    def replay(self, outcomes: Outcomes) -> list[Job]:
        """Go on as far as the outcomes allow, and return all the inner solves on the way."""
        jobs: list[Job] = []
        while self.solves_to_propose:
            jobs += (new := self.next_round(outcomes))
            if self.solves_to_propose and any(is_due(job, outcomes.get(job.key)) for job in new):
                break
        return jobs

    def keys(self, candidate: Candidate) -> list[str]:
        return [job.key for job in self.configuration.inner_jobs(self.fold, candidate)]

    def outer_solve(self, outcomes: Outcomes) -> OuterSolve:
        """The fold's choice: its best trial, or the first of any that tie. ``outcomes`` must hold all their solves."""
        configuration, fold, metric = self.configuration, self.fold, self.configuration.metric
        keys = [self.keys(candidate) for candidate in self.trials]
        standings = [_standing(its_keys, outcomes, metric) for its_keys in keys]
        candidate = self.trials[standings.index(max(standings))]
        job, inner = configuration.job(fold, candidate), [outcomes[key] for its_keys in keys for key in its_keys]
        chosen = any(outcome.score is not None for outcome in inner)
        scores = [metric.sign * score for _, score in standings]
        choice = Choice(
            configuration=configuration.id,
            repeat=fold.repeat,
            fold=fold.index or 0,
            # A failure gets a separate key, so that a sweep without `select` does not take it for that solve's result.
            key=job.key if chosen else digest(job.key, configuration.id),
            selected=choice_of(candidate) if chosen else {},
            note=_note(inner, metric, chosen=chosen),
            tuning=compute_measures(job.method.family, tuning=_tuning(self.trials, keys, scores, outcomes)),
        )
        status = next((outcome.status for outcome in inner if not outcome.has_model), Status.ERROR)
        return OuterSolve(choice=choice, candidate=candidate, job=job if chosen else None, status=status)


def _note(inner: Sequence[Outcome], metric: Measure, *, chosen: bool) -> str | None:
    """What went wrong in a fold's inner solves, for its row's ``message``."""
    if (reasons := [outcome.no_score for outcome in inner if outcome.no_score]) and not chosen:
        return f"no inner solve gave {metric.name}: {reasons[0]}"
    if failed := [outcome for outcome in inner if not outcome.has_model]:
        return (
            f"{len(failed)} of {len(inner)} inner solves gave no model, first {failed[0].status}: {failed[0].message}"
        )
    if stopped := [outcome.scoring_failure for outcome in inner if outcome.scoring_failure]:
        return f"{len(stopped)} of {len(inner)} inner solves gave no worst case, first {stopped[0]}"
    return f"{len(reasons)} of {len(inner)} inner solves gave no {metric.name}: {reasons[0]}" if reasons else None


def _tuning(
    candidates: Sequence[Candidate], keys: Sequence[Sequence[str]], scores: Sequence[float], outcomes: Outcomes
) -> Tuning:
    """What a fold's trials scored and took, and which of their inner solves failed."""
    trials, failures = [], []
    for position, (candidate, its_keys, score) in enumerate(zip(candidates, keys, scores, strict=True)):
        inner = [outcomes[key] for key in its_keys]
        failed, seconds = sum(each.score is None for each in inner), _total([each.work_seconds for each in inner])
        known = score if failed < len(inner) else None
        trials.append(Trial(candidate=candidate.selected, score=known, seconds=seconds, failed=failed))
        failures += [
            InnerFailure(
                key=its_keys[inner_fold],
                candidate=arguments_label(candidate.selected) or "",
                position=position,
                inner_fold=inner_fold,
                status=_failure(outcome),
                message=outcome.no_score or outcome.scoring_failure if outcome.has_model else outcome.message,
            )
            for inner_fold, outcome in enumerate(inner)
            if not outcome.has_model or outcome.scoring_failure or outcome.no_score
        ]
    every = [key for its_keys in keys for key in its_keys]
    return Tuning(
        tune_seconds=_total([trial["seconds"] for trial in trials]),
        inner_id=digest(every),
        inner_solves=len(every),
        trials=trials,
        inner_failures=failures or None,
    )


def _failure(outcome: Outcome) -> str:
    if not outcome.has_model:
        return outcome.status.value
    return NO_WORST_CASE if outcome.scoring_failure else NO_SCORE


def _total(seconds: Sequence[float | None]) -> float | None:
    return None if None in seconds else sum(filter(None, seconds))


def best_on_all_folds(configuration: Configuration, outcomes: Outcomes) -> Candidate:
    """Of a configuration whose folds all try the same candidates, the best on the inner folds of them all."""

    def standing(candidate: Candidate) -> tuple[int, float]:
        keys = [job.key for fold in configuration.folds for job in configuration.inner_jobs(fold, candidate)]
        return _standing(keys, outcomes, configuration.metric)

    return max(configuration.candidates, key=standing)


def best_configuration(keys: Mapping[Configuration, Sequence[str]], outcomes: Outcomes) -> Configuration | None:
    """The one whose folds, which have those keys, score best. Any that looks at the true label is left out.

    It is the best with the largest ``train_share``, and by a worst-case metric under the largest attack, since the
    smallest would always win. It is None if none has a score.
    """
    scores = {}
    for configuration, its_keys in keys.items():
        is_scored = any(key in outcomes and outcomes[key].score is not None for key in its_keys)
        if is_scored and not label_blind_defaults(configuration.labels):
            radius = configuration.label(ATTACK_RADIUS.name) if configuration.metric in WORST_CASE else 0.0
            standing = _standing(its_keys, outcomes, configuration.metric)
            scores[configuration] = configuration.protocol[TRAIN_SHARE], radius, standing
    return max(scores, key=scores.__getitem__, default=None)


def _standing(keys: Sequence[str], outcomes: Outcomes, metric: Measure) -> tuple[int, float]:
    """What the solves are ranked by: the strength of their attack, since a weaker one flatters, and then their score.

    A solve without a score counts as the worst. The score has the sign that makes higher better, and is rounded, so
    that the order of a sum cannot break a tie.
    """
    scored = [outcomes[key] for key in keys if key in outcomes and outcomes[key].score is not None]
    if not scored:
        return -len(AttackKind), metric.sign * metric.worst
    if metric.pooled:
        totals = stacked([outcome.totals for outcome in scored if outcome.totals is not None])
        score = float(metric.pooled(totals.sum(axis=0)))
    else:
        score = fmean(outcome.score for outcome in scored if outcome.score is not None)
    weakest = max((weakness(outcome.attack) for outcome in scored if outcome.attack), default=0)
    return -weakest, metric.sign * round(metric.worst + (score - metric.worst) * len(scored) / len(keys), TIE_DECIMALS)
