"""Scoring a solved model on its fold's test examples, for each row of the results that the solve gives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.stopwatch import Stopwatch
from marginbench.tasks._declarations.axes import ATTACK_RADIUS
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.steps import BuiltProblem, Evaluation
from marginbench.tasks._worker.fold_cache import FoldData
from marginbench.tasks._worker.job import SweepMethod
from marginbench.tasks._worker.predictions import Predictions
from marginbench.tasks._worker.records import Record, combined, compute_measures
from marginbench.tasks._worker.row_outcomes import RowOutcomes
from marginbench.tasks._worst_case.bracket import AttackTarget, Bracket, bracket


@dataclass(frozen=True, kw_only=True, eq=False)
class Scored:
    """A model's predictions and their measures. Rows that differ only in ``attack_radius`` share one.

    Only a fixed test set has ``row_outcomes``.
    """

    family: Family[Any]
    evaluation: Evaluation
    predictions: Predictions
    row_outcomes: RowOutcomes | None
    measures: Record

    def with_worst_case(self, radius: float, seed: int) -> Record:
        """The measures, and those of the worst case within ``radius``."""
        if radius:
            start = cpu_seconds()
            found = replace(bracket(self._target, radius, seed), seconds=cpu_seconds() - start)
        else:
            has_kernels = bool(self.family.default_kernels) or self.evaluation.built.method.formulation.bounded
            found = Bracket.at_radius_zero(self.evaluation.correct, has_kernels=has_kernels)
        outcomes = self.row_outcomes and self.row_outcomes.with_worst_case(found)
        return combined(self.measures, compute_measures(self.family, bracket=found, row_outcomes=outcomes))

    @cached_property
    def _target(self) -> AttackTarget:
        return self.family.attack_target(self.evaluation)


def score(
    method: SweepMethod, built: BuiltProblem[Any], predictor: Any, fold: FoldData, predicting: Stopwatch
) -> Scored:
    family = method.family
    with predicting.running():
        evaluation = family.evaluate(replace(built, method=method), predictor, fold.test)
    evaluation = replace(evaluation, collapse=family.collapse(built, predictor, evaluation))
    predictions = fold.predictions(evaluation)
    confusion = Confusion.of_labels(predictions.true, predictions.predicted)
    outcomes = RowOutcomes.of(predictions) if fold.has_fixed_test else None
    measures = compute_measures(
        family,
        predicting=predicting,
        evaluation=evaluation,
        predictions=predictions,
        confusion=confusion,
        row_outcomes=outcomes,
    )
    return Scored(
        family=family, evaluation=evaluation, predictions=predictions, row_outcomes=outcomes, measures=measures
    )


def how_it_predicts(method: SweepMethod) -> str:
    """Equal for those rows of one solve that have the same predictions."""
    return repr(sorted(item for item in method.settings.items() if item[0] != ATTACK_RADIUS.name))
