"""Scoring a solved model on its fold's test examples, for each row of the results that the solve gives."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.stopwatch import Stopwatch
from marginbench.tasks._declarations.axes import ATTACK_RADIUS
from marginbench.tasks._declarations.confusion import Confusion
from marginbench.tasks._families._base.steps import BuiltProblem
from marginbench.tasks._families.registry import FAMILIES
from marginbench.tasks._worker.fold_cache import FoldData
from marginbench.tasks._worker.job import SweepMethod
from marginbench.tasks._worker.records import Record, combined, compute_measures
from marginbench.tasks._worker.refitted import FoldModel
from marginbench.tasks._worker.row_outcomes import RowOutcomes
from marginbench.tasks._worst_case.bracket import AttackTarget, Bracket, bracket


class Scored:
    """A model's predictions and their measures. Rows that differ only in ``attack_radius`` share one.

    An ``inner`` solve gets only the metrics, and no diagnosis of its model.
    ``no_calibration`` says why a calibration that was asked for failed.
    """

    def __init__(
        self,
        built: BuiltProblem[Any],
        model: FoldModel,
        fold: FoldData,
        predicting: Stopwatch,
        *,
        inner: bool,
        no_calibration: str | None,
    ) -> None:
        family = self._family = FAMILIES[built.method.formulation.family]
        predictor = model.predictor
        with predicting.running():
            evaluation = family.evaluate(built, predictor, fold.test)
        if model.calibration:
            probabilities = model.calibration.probabilities(predictor, fold.test.examples)
            evaluation = replace(evaluation, probabilities=probabilities)
        elif no_calibration:
            evaluation = replace(evaluation, no_probabilities=no_calibration)
        self._evaluation = replace(
            evaluation, collapse=None if inner else family.collapse(built, predictor, evaluation)
        )
        predictions = self.predictions = fold.predictions(evaluation)
        confusion = Confusion.of_labels(predictions.true, predictions.predicted)
        self._row_outcomes = RowOutcomes.of(predictions) if fold.has_fixed_test else None
        self.measures = combined(
            compute_measures(family, evaluation=self._evaluation, metrics_only=inner),
            compute_measures(family, predicting=predicting),
            compute_measures(family, predictions=predictions if fold.test.wants_scores else None),
            compute_measures(family, confusion=confusion, row_outcomes=self._row_outcomes),
        )

    def with_worst_case(self, radius: float, seed: int) -> Record:
        """The measures, and those of the worst case within ``radius``."""
        if radius:
            start = cpu_seconds()
            found = replace(bracket(self._target, radius, seed), seconds=cpu_seconds() - start)
        else:
            has_kernels = bool(self._family.default_kernels) or self._evaluation.built.method.formulation.bounded
            found = Bracket.at_radius_zero(self._evaluation.correct, has_kernels=has_kernels)
        outcomes = self._row_outcomes and self._row_outcomes.with_worst_case(found)
        return combined(self.measures, compute_measures(self._family, bracket=found, row_outcomes=outcomes))

    @cached_property
    def _target(self) -> AttackTarget:
        return self._family.attack_target(self._evaluation)


def how_it_predicts(method: SweepMethod) -> str:
    """Equal for those rows of one solve that have the same predictions."""
    return repr(sorted(item for item in method.settings.items() if item[0] != ATTACK_RADIUS.name))
