"""The two families that have no certificate: a user's classifier, and the baseline on the mean kernel."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base.axes import CLASS_WEIGHT, KAPPA, N_COMPONENTS, R_A, Axis, C
from marginbench.tasks._families._base.family import SVM_COLLAPSE_ADVICE, Family
from marginbench.tasks._families._base.formulation import Formulation, Method
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families._base.steps import BuiltProblem, Evaluation, Fit, HeldOutSet, TrainingSet
from marginbench.tasks._families.classifier.arguments import instantiate, refuse_lists_of_candidates
from marginbench.tasks._families.classifier.libsvm import libsvm_expansion
from marginbench.tasks._families.classifier.predictor import SCORING_METHODS, ClassifierPredictor
from marginbench.tasks._families.classifier.weights import weighted, why_not_weighted
from marginbench.tasks._kernels.spec import BANK
from marginbench.tasks._kernels.truncated import Truncated
from marginbench.tasks._worst_case.bracket import AttackTarget

_REASON_CHARACTERS = 200


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierProblem:
    """An unfitted classifier, the matrix to fit it on, and the function that makes such a matrix for new examples."""

    classifier: Any
    train: Floats
    inputs: Callable[[Examples], Floats]
    fit_arguments: Mapping[str, Any] = field(default_factory=dict)


class ClassifierFamily(Family[ClassifierProblem]):
    """Anything with ``fit`` and ``predict``, on the encoded features."""

    name = "classifier"
    axes: tuple[Axis[Any], ...] = (CLASS_WEIGHT,)

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[ClassifierProblem]:
        entry, class_weight = _entry(method.formulation), method.get(CLASS_WEIGHT)
        classifier, fit_arguments = (
            weighted(entry, class_weight, training.sample_weight) if class_weight else (instantiate(entry), {})
        )
        problem = ClassifierProblem(
            classifier=classifier,
            fit_arguments=fit_arguments,
            train=training.examples.features.copy(),  # a classifier may write to it, and later solves share the fold
            inputs=attrgetter("features"),
        )
        return BuiltProblem(method=method, training=training, problem=problem)

    def fit(self, built: BuiltProblem[ClassifierProblem]) -> Fit:
        problem, training = built.problem, built.training
        start = cpu_seconds()
        problem.classifier.fit(problem.train, training.labels, **problem.fit_arguments)
        seconds = cpu_seconds() - start
        fitted = ClassifierPredictor(classifier=problem.classifier, inputs=problem.inputs, n_classes=training.n_classes)
        return Fit(status=Status.UNCERTIFIED, predictor=fitted, solve_seconds=seconds)

    def evaluate(
        self, built: BuiltProblem[ClassifierProblem], predictor: ClassifierPredictor, test: HeldOutSet
    ) -> Evaluation:
        inputs = predictor.inputs(test.examples)
        evaluation = Evaluation(built=built, predictor=predictor, test=test, predicted=predictor.classes_of(inputs))
        try:
            return replace(evaluation, scores=predictor.scores_of(inputs))
        except Exception as error:  # a classifier needs only `predict`, so its accuracy stands whatever this raises
            cause = (
                str(error) if isinstance(error, InputError) else f"its scores raised {type(error).__name__}: {error}"
            )
            return replace(evaluation, no_scores=cause.partition("\n")[0][:_REASON_CHARACTERS])

    def check_target(self, formulation: Formulation) -> None:
        target = locate(formulation.target)
        if inspect.isfunction(target) and "problem" in inspect.signature(target).parameters:
            raise InputError("a solver function needs its family, such as `family: robust` or `family: mkl`")
        classifier = instantiate(_entry(formulation))
        if not (hasattr(classifier, "fit") and hasattr(classifier, "predict")):
            raise InputError(f"{formulation.target} has no fit and predict methods")
        refuse_lists_of_candidates(_entry(formulation))

    def never_evaluated(self, formulation: Formulation) -> Collection[str]:
        classifier = instantiate(_entry(formulation))
        has_scores = any(hasattr(classifier, name) for name in SCORING_METHODS)
        return (*super().never_evaluated(formulation), *([] if has_scores else ["scores"]))

    def unusable_axes(self, formulation: Formulation) -> Mapping[str, str]:
        reason = why_not_weighted(_entry(formulation))
        return {CLASS_WEIGHT.name: reason} if reason else {}


class BaselineFamily(ClassifierFamily):
    """A scikit-learn SVM on the unweighted mean of the kernels."""

    name = "baseline"
    axes = (KAPPA, R_A, N_COMPONENTS, C, CLASS_WEIGHT)
    defaults = MappingProxyType({R_A.name: 1.0})
    default_kernels = BANK
    takes_user_code = False

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[ClassifierProblem]:
        kernels = training.kernels.truncated(*method.truncation)
        problem = ClassifierProblem(
            classifier=locate(method.formulation.target)(kernel="precomputed", C=method[C]),
            fit_arguments={"sample_weight": training.sample_weight} if method.get(CLASS_WEIGHT) else {},
            train=kernels.mean_train(),
            inputs=kernels.mean_cross,
        )
        return BuiltProblem(method=method, training=training, problem=problem, basis=kernels)

    def attack_target(self, evaluation: Evaluation) -> AttackTarget:
        built = evaluation.built
        assert isinstance(built.basis, Truncated)
        expansion = libsvm_expansion(evaluation.predictor.classifier, built.training.kernels.gram, built.basis)
        return replace(super().attack_target(evaluation), expansion=expansion)

    def collapse_advice(self, settings: Mapping[str, Any]) -> str:
        return SVM_COLLAPSE_ADVICE


def _entry(formulation: Formulation) -> dict[str, Any]:
    return {"_target_": formulation.target, **formulation.arguments}


CLASSIFIER = ClassifierFamily()
BASELINE = BaselineFamily()
