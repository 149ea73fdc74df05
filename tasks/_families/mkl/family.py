"""The MKL family: how its problem is built, certified and scored."""

from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from marginbench.tasks._declarations import axes as axis
from marginbench.tasks._declarations.measures import Measure
from marginbench.tasks._families._base.certified import CertifiedFamily
from marginbench.tasks._families._base.family import SVM_COLLAPSE_ADVICE
from marginbench.tasks._families._base.formulation import Method
from marginbench.tasks._families._base.margins import with_norm_bound
from marginbench.tasks._families._base.steps import BuiltProblem, Evaluation, HeldOutSet, TrainingSet
from marginbench.tasks._families.mkl import certificate
from marginbench.tasks._families.mkl.canonical import canonical
from marginbench.tasks._families.mkl.predictor import MKLPredictor
from marginbench.tasks._families.mkl.problem import MKLModel, MKLProblem
from marginbench.tasks._families.mkl.scoring import pair_distances
from marginbench.tasks._kernels.spec import BANK
from marginbench.tasks._kernels.stack import DenseStack
from marginbench.tasks._kernels.truncated import Truncated
from marginbench.tasks._worst_case.bracket import AttackTarget
from marginbench.tasks._worst_case.expansion import DecisionRule, KernelExpansion

# Stored as a list. Reading the ledger pairs it with the kernels' names, which are no part of a key.
KERNEL_WEIGHTS = Measure(
    name="kernel_weights",
    type=list,
    of="evaluation",
    compute=lambda evaluation: evaluation.predictor.model.kernel_weights.tolist(),
)


class MKLFamily(CertifiedFamily[MKLProblem]):
    """The multiclass SVM that learns a weighted sum of its kernels."""

    name = "mkl"
    title = "MKL"
    revision = 2
    axes = (axis.KAPPA, axis.WIDTH, axis.R_A, axis.N_COMPONENTS, axis.C, axis.CLASS_WEIGHT, axis.TOL)
    optional_axes = (axis.LOSS, axis.NORM, axis.SOLVER)
    defaults = MappingProxyType({axis.R_A.name: 1.0, axis.TOL.name: 1e-3})
    space = MappingProxyType(
        {axis.C.name: {"low": 0.03, "high": 300, "log": True}, axis.NORM.name: {"low": 1, "high": 4, "log": True}}
    )
    default_kernels = BANK
    learns_kernel_weights = True
    measures = (KERNEL_WEIGHTS,)

    certify = staticmethod(certificate.certify)
    canonical = staticmethod(canonical)

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[MKLProblem]:
        kernels = training.kernels.truncated(*method.truncation)
        problem = MKLProblem(
            kernels=DenseStack(kernels.mean_train()[None]) if method.formulation.mean_kernel else kernels.stack,
            labels=training.labels,
            n_classes=training.n_classes,
            c=method[axis.C],
            sample_weight=training.sample_weight,
            loss=method[axis.LOSS],
            norm=method[axis.NORM],
        )
        return BuiltProblem(method=method, training=training, problem=problem, basis=kernels)

    def predictor(self, built: BuiltProblem[MKLProblem], model: MKLModel) -> MKLPredictor:
        assert isinstance(built.basis, Truncated)
        weights, count = np.asarray(model.kernel_weights, dtype=float), len(built.training.kernels.names)
        plain = MKLModel(
            kernel_weights=np.full(count, weights[0] / count) if built.method.formulation.mean_kernel else weights,
            dual_coef=np.asarray(model.dual_coef),
            intercept=np.asarray(model.intercept),
        )
        return MKLPredictor(truncated=built.basis, model=plain)

    def evaluate(self, built: BuiltProblem[MKLProblem], predictor: MKLPredictor, test: HeldOutSet) -> Evaluation:
        scores = predictor.scores(test.examples)
        return Evaluation(built=built, predictor=predictor, test=test, predicted=scores.argmax(axis=1), scores=scores)

    def attack_target(self, evaluation: Evaluation) -> AttackTarget:
        built, model = evaluation.built, evaluation.predictor.model
        whole = evaluation.predictor.truncated.on_whole_kernels(model.kernel_weights, model.dual_coef)
        expansion = KernelExpansion(
            gram=built.training.kernels.gram,
            weights=model.kernel_weights,
            coef=whole.coef,
            sizes=whole.sizes,
            intercept=model.intercept + whole.offset,
            rule=DecisionRule.highest_score(np.zeros((len(whole.offset),) * 2)),
        )
        target = replace(super().attack_target(evaluation), expansion=expansion)
        return with_norm_bound(target, evaluation, lambda: pair_distances(built.problem, model))

    def collapse_advice(self, settings: Mapping[str, Any]) -> str:
        return SVM_COLLAPSE_ADVICE


MKL = MKLFamily()
