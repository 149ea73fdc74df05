"""The robust family: how its problem is built, certified and scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import sparse

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations import axes as axis
from marginbench.tasks._families._base.certified import CertifiedFamily
from marginbench.tasks._families._base.family import WIDTHS
from marginbench.tasks._families._base.formulation import Formulation, Method
from marginbench.tasks._families._base.margins import with_norm_bound
from marginbench.tasks._families._base.solution import Certificate
from marginbench.tasks._families._base.steps import BuiltProblem, Evaluation, HeldOutSet, TrainingSet, Untruncated
from marginbench.tasks._families.robust import certificate, ties
from marginbench.tasks._families.robust.canonical import canonical
from marginbench.tasks._families.robust.kernel_rows import KernelRows
from marginbench.tasks._families.robust.measures import FUSED_PAIRS, NEVER_PREDICTED, TIED
from marginbench.tasks._families.robust.predictor import RobustPredictor
from marginbench.tasks._families.robust.problem import RobustModel, RobustProblem, RobustSolution
from marginbench.tasks._families.robust.scoring import pair_distances
from marginbench.tasks._families.robust.whole_kernel import (
    AnyRobustProblem,
    ProjectedModel,
    WholeKernelProblem,
    as_stated,
)
from marginbench.tasks._kernels.fitted import Components
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.on_demand import GramStack
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._worst_case.bracket import AttackTarget
from marginbench.tasks._worst_case.expansion import DecisionRule, KernelExpansion

# The whole kernel's time grows with the square of the rows. On more than this many, r_a=1 is approximated by as many
# components as have this many values, and at least these.
_MOST_WHOLE_KERNEL_ROWS, _COMPONENT_VALUES, _FEWEST_COMPONENTS = 100_000, 1e8, 100
# Up to this many rows the whole matrix costs no more than the rows that one solve needs, and other solves share it.
_MOST_STORED_ROWS = 1500


class RobustFamily(CertifiedFamily[AnyRobustProblem]):
    """The robust multiclass SVM, on the mean kernel or its leading components."""

    name = title = "robust"
    revision = 3
    axes = (
        axis.KAPPA,
        axis.WIDTH,
        axis.R_A,
        axis.N_COMPONENTS,
        axis.EIGEN_SOLVER,
        axis.NU,
        axis.CLASS_WEIGHT,
        axis.TOL,
        axis.COMPONENTS_FROM,
        axis.TIES,
    )
    optional_axes = (axis.RADIUS, axis.SOLVER)
    default_user_axes = (axis.RADIUS,)
    defaults = MappingProxyType({axis.R_A.name: 0.99, axis.TOL.name: 1e-4})
    space = MappingProxyType({axis.NU.name: {"low": 0.0002, "high": 0.7, "log": True}, axis.WIDTH.name: WIDTHS})
    default_kernels = "rbf"
    compacts = True
    measures = (FUSED_PAIRS, TIED, NEVER_PREDICTED)

    def certify(self, problem: AnyRobustProblem, solution: RobustSolution, tol: float) -> Certificate:
        left_out = problem.left_out if isinstance(problem, WholeKernelProblem) else None
        return certificate.certify(as_stated(problem, solution.model), solution, tol, left_out)

    def canonical(
        self, problem: AnyRobustProblem, model: RobustModel, objective: float, tol: float
    ) -> tuple[RobustModel, float]:
        chosen, objective = canonical(as_stated(problem, model), model, objective, tol)
        return replace(model, **vars(chosen)) if isinstance(model, ProjectedModel) else chosen, objective

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[AnyRobustProblem]:
        radius = (method.get(axis.RADIUS) or 0.0) if training.sample_radius is None else training.sample_radius
        radii = training.feature_radii(training.examples, radius, training.kernels.gram.uniform)
        if radii is None:
            raise InputError(
                "the kernel does not say how far a move of radius goes in its feature space; give that as its "
                "feature_radius, as in {'_target_': function, 'feature_radius': 0.1}, or use radius=0"
            )
        shared: dict[str, Any] = {
            "labels": training.labels,
            "n_classes": training.n_classes,
            "nu": method[axis.NU],
            "radii": radii,
            "sample_weight": training.sample_weight,
        }
        if (components := _components(method, training)) is None:
            whole = WholeKernelProblem(kernels=training.kernels, examples=_whole_kernel(training), **shared)
            basis = whole.examples if isinstance(whole.examples, Components) else Untruncated()
            return BuiltProblem(method=method, training=training, problem=whole, basis=basis)
        # Components that were fitted on the clean examples have yet to see the noisy ones.
        from_clean = method[axis.COMPONENTS_FROM] == "clean"
        features = components.transform(training.examples) if from_clean else components.train
        return BuiltProblem(
            method=method, training=training, problem=RobustProblem(features=features, **shared), basis=components
        )

    def predictor(self, built: BuiltProblem[AnyRobustProblem], model: RobustModel) -> RobustPredictor:
        components = model.components if isinstance(model, ProjectedModel) else built.basis
        assert isinstance(components, Components)
        plain = RobustModel(weights=np.asarray(model.weights), intercept=np.asarray(model.intercept))
        return RobustPredictor(components=components, model=plain)

    def evaluate(
        self, built: BuiltProblem[AnyRobustProblem], predictor: RobustPredictor, test: HeldOutSet
    ) -> Evaluation:
        scores = predictor.scores(test.examples)
        predicted = ties.predict_by_rule(scores, test.labels, built.method[axis.TIES])
        return Evaluation(built=built, predictor=predictor, test=test, predicted=predicted, scores=scores)

    def attack_target(self, evaluation: Evaluation) -> AttackTarget:
        predictor, built = evaluation.predictor, evaluation.built
        model, gram, rule = predictor.model, built.training.kernels.gram, built.method[axis.TIES]
        target = replace(
            super().attack_target(evaluation),
            classify=lambda examples, labels: ties.predict_by_rule(predictor.scores(examples), labels, rule),
            expansion=KernelExpansion(
                gram=gram,
                weights=gram.uniform,
                coef=predictor.components.dual_coef(model.weights),
                sizes=predictor.components.coef_sizes(model.weights),
                intercept=model.intercept,
                rule=DecisionRule.highest_score(ties.needed_leads(len(model.intercept), rule)),
            ),
        )
        return with_norm_bound(target, evaluation, lambda: pair_distances(model))

    def fuses_classes(self, built: BuiltProblem[AnyRobustProblem], predictor: RobustPredictor) -> bool:
        return ties.fuses_classes(predictor.model, predictor.training_features(built.problem))

    def collapse_advice(self, settings: Mapping[str, Any]) -> str:
        if settings.get(axis.N_COMPONENTS.name):
            more_components = ", or raise n_components"
        else:
            more_components = "" if settings.get(axis.R_A.name) == 1 else ", or raise r_a"
        if not settings.get(axis.RADIUS.name):
            return f"The components do not separate those classes; lower nu, try another kernel{more_components}."
        return (
            "The radius is too large for the kernel, so the classes' balls overlap in its feature space; lower radius, "
            f"widen any RBF kernel (a larger kappa, and no narrow one in a set){more_components}."
        )

    def compact(self, predictor: RobustPredictor) -> RobustPredictor:
        return predictor.compact()

    def check_kernels(self, formulation: Formulation, kernels: KernelSet, values: Mapping[str, Sequence[Any]]) -> None:
        if not kernels.bounded and any(values.get(axis.RADIUS.name, ())):
            raise InputError(
                f"kernel {kernels.name!r} gives no bound on a move in its feature space, which {formulation.name!r} "
                "needs; give the kernel a feature_radius, or set radius=0"
            )


def _components(method: Method, training: TrainingSet) -> Components | None:
    """The components to pose the problem on; None if it is better posed on the whole kernel."""
    (r_a, count), exact = method.truncation, method[axis.EIGEN_SOLVER] == "exact"
    gram, from_clean = training.kernels.gram, method[axis.COMPONENTS_FROM] == "clean"
    if r_a == 1 and count is None and method.formulation.whole_kernel and not from_clean:
        if exact or gram.order <= _MOST_WHOLE_KERNEL_ROWS or _is_linear(gram):
            return None
        count = max(int(_COMPONENT_VALUES / gram.order), _FEWEST_COMPONENTS)
    return training.kernels.components(r_a, count, exact=exact)


def _whole_kernel(training: TrainingSet) -> KernelRows | sparse.csr_array | Components:
    gram = training.kernels.gram
    if (stack := GramStack.of(gram)) and (rows := stack.sparse_features(gram.uniform)) is not None:
        return rows
    if _is_linear(gram) and sum(member.raw.train.shape[1] for member in gram.members) < gram.order:
        return training.kernels.components(1.0)
    # A scaling sweep keeps the kernel out of the solve's time at every size that it can.
    wanted = gram.order <= _MOST_STORED_ROWS or training.timed
    stored = wanted and memory.may_store(memory.FLOAT_BYTES * gram.order**2)
    return KernelRows(gram, training.kernels.truncated(1.0).mean_train() if stored else None)


def _is_linear(gram: Gram) -> bool:
    return all(member.spec.type == "linear" and not member.cosine for member in gram.members)


ROBUST = RobustFamily()
