"""The measures that show when a robust model has collapsed, because a large radius fused its classes."""

import numpy as np

from marginbench.tasks._declarations.measures import Aggregate, Better, Measure
from marginbench.tasks._families._base.steps import Evaluation
from marginbench.tasks._families.robust import ties


def _tied_examples(evaluation: Evaluation) -> int:
    assert evaluation.scores is not None
    return np.sum(ties.tied(evaluation.scores).sum(axis=1) > 1)


def _classes_never_predicted(evaluation: Evaluation) -> int:
    """The classes that win on no training row and no test row."""
    assert evaluation.scores is not None
    problem, predictor = evaluation.built.problem, evaluation.predictor
    on_training = ties.predict(predictor.component_scores(predictor.training_features(problem)))
    return problem.n_classes - len(np.union1d(on_training, ties.predict(evaluation.scores)))


FUSED_PAIRS = Measure(
    name="fused_pairs",
    type=int,
    of="evaluation",
    compute=lambda evaluation: ties.fused_pairs(evaluation.predictor.model),
    aggregate=Aggregate.MEAN,
    better=Better.LOWER,
    logged=False,
)
TIED = Measure(
    name="tied",
    type=int,
    of="evaluation",
    compute=_tied_examples,
    aggregate=Aggregate.MEAN,
    better=Better.LOWER,
    logged=False,
)
NEVER_PREDICTED = Measure(
    name="never_predicted", type=int, of="evaluation", compute=_classes_never_predicted, better=Better.LOWER
)
