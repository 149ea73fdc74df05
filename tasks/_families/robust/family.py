"""The robust family: how its problem is built, certified and scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base import axes as axis
from marginbench.tasks._families._base.certified import CertifiedFamily
from marginbench.tasks._families._base.formulation import Formulation, Method
from marginbench.tasks._families._base.margins import certified_examples
from marginbench.tasks._families._base.steps import BuiltProblem, Evaluation, HeldOutSet, TrainingSet
from marginbench.tasks._families.robust import certificate, ties
from marginbench.tasks._families.robust.attack import attack
from marginbench.tasks._families.robust.canonical import canonical
from marginbench.tasks._families.robust.measures import FUSED_PAIRS, NEVER_PREDICTED, TIED
from marginbench.tasks._families.robust.predictor import RobustPredictor
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem
from marginbench.tasks._families.robust.scoring import pair_distances
from marginbench.tasks._kernels.fitted import Components
from marginbench.tasks._kernels.spec import KernelSet


class RobustFamily(CertifiedFamily[RobustProblem]):
    """The robust multiclass SVM, on the leading components of the mean kernel."""

    name = title = "robust"
    revision = 2
    axes = (
        axis.KAPPA,
        axis.R_A,
        axis.N_COMPONENTS,
        axis.NU,
        axis.CLASS_WEIGHT,
        axis.TOL,
        axis.COMPONENTS_FROM,
        axis.TIES,
    )
    optional_axes = (axis.RADIUS, axis.SOLVER)
    default_user_axes = (axis.RADIUS,)
    defaults = MappingProxyType({axis.R_A.name: 0.99, axis.TOL.name: 1e-4})
    default_kernels = "rbf"
    compacts = True
    measures = (FUSED_PAIRS, TIED, NEVER_PREDICTED)

    certify = staticmethod(certificate.certify)
    canonical = staticmethod(canonical)

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[RobustProblem]:
        components = training.kernels.components(*method.truncation)
        radius = (method.get(axis.RADIUS) or 0.0) if training.sample_radius is None else training.sample_radius
        radii = training.feature_radii(training.examples, radius, training.kernels.gram.uniform)
        if radii is None:
            raise InputError(
                "the kernel does not say how far a move of radius goes in its feature space; give that as its "
                "feature_radius, as in {'_target_': function, 'feature_radius': 0.1}, or use radius=0"
            )
        # Components that were fitted on the clean examples have yet to see the noisy ones.
        from_clean = method[axis.COMPONENTS_FROM] == "clean"
        problem = RobustProblem(
            features=components.transform(training.examples) if from_clean else components.train,
            labels=training.labels,
            n_classes=training.n_classes,
            nu=method[axis.NU],
            radii=radii,
            sample_weight=training.sample_weight,
        )
        return BuiltProblem(method=method, training=training, problem=problem, basis=components)

    def predictor(self, built: BuiltProblem[RobustProblem], model: RobustModel) -> RobustPredictor:
        assert isinstance(built.basis, Components)
        plain = RobustModel(weights=np.asarray(model.weights), intercept=np.asarray(model.intercept))
        return RobustPredictor(components=built.basis, model=plain)

    def evaluate(self, built: BuiltProblem[RobustProblem], predictor: RobustPredictor, test: HeldOutSet) -> Evaluation:
        method, training, noise = built.method, built.training, built.method[axis.NOISE]
        is_true = test.labels[:, None] == np.arange(training.n_classes)
        scores = predictor.scores(test.examples)
        predicted = ties.predict_by_rule(scores, is_true, method[axis.TIES])
        radii = training.feature_radii(test.examples, noise, training.kernels.gram.uniform)
        survived = None
        if not noise:
            survived = predicted == test.labels
        elif predictor.components.differentiable:
            attacked = predictor.scores(_attacked(predictor, test.examples, predicted, noise, method[axis.SEED]))
            survived = ties.predict_by_rule(attacked, is_true, method[axis.TIES]) == test.labels
        return Evaluation(
            built=built,
            predictor=predictor,
            test=test,
            predicted=predicted,
            scores=scores,
            certified=certified_examples(scores, pair_distances(predictor.model), radii),
            survived=survived,
        )

    def compact(self, predictor: RobustPredictor) -> RobustPredictor:
        return predictor.compact()

    def check_kernels(self, formulation: Formulation, kernels: KernelSet, values: Mapping[str, Sequence[Any]]) -> None:
        if not kernels.bounded and any(values.get(axis.RADIUS.name, ())):
            raise InputError(
                f"kernel {kernels.name!r} gives no bound on a move in its feature space, which {formulation.name!r} "
                "needs; give the kernel a feature_radius, or set radius=0"
            )


def _attacked(predictor: RobustPredictor, examples: Examples, predicted: Ints, radius: float, seed: int) -> Examples:
    """The examples, each moved by up to ``radius`` to the worst point that the attack finds."""
    components = predictor.components
    worst = attack(
        predictor.model,
        examples.features,
        predicted,
        radius,
        lambda inputs: components.transform(replace(examples, features=inputs)),
        lambda inputs, directions: components.pullback(replace(examples, features=inputs), directions),
        seed=seed,
    )
    return replace(examples, features=worst)


ROBUST = RobustFamily()
