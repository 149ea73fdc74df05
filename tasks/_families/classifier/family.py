"""The two families that have no certificate: a user's classifier, and the baseline on the mean kernel."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._families._base.axes import KAPPA, N_COMPONENTS, R_A, C
from marginbench.tasks._families._base.family import Family
from marginbench.tasks._families._base.formulation import Formulation, Method
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families._base.steps import BuiltProblem, Fit, TrainingSet
from marginbench.tasks._families.classifier.predictor import ClassifierPredictor
from marginbench.tasks._kernels.spec import BANK


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierProblem:
    """An unfitted classifier, the matrix to fit it on, and the function that makes such a matrix for new examples."""

    classifier: Any
    train: Floats
    inputs: Callable[[Examples], Floats]


class ClassifierFamily(Family[ClassifierProblem]):
    """Anything with ``fit`` and ``predict``, on the encoded features."""

    name = "classifier"

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[ClassifierProblem]:
        problem = ClassifierProblem(
            classifier=_classifier(method.formulation),
            train=training.examples.features.copy(),  # a classifier may write to it, and later solves share the fold
            inputs=attrgetter("features"),
        )
        return BuiltProblem(method=method, training=training, problem=problem)

    def fit(self, built: BuiltProblem[ClassifierProblem]) -> Fit:
        problem, training = built.problem, built.training
        start = cpu_seconds()
        problem.classifier.fit(problem.train, training.labels)
        seconds = cpu_seconds() - start
        fitted = ClassifierPredictor(classifier=problem.classifier, inputs=problem.inputs, n_classes=training.n_classes)
        return Fit(status=Status.UNCERTIFIED, predictor=fitted, solve_seconds=seconds)

    def check_target(self, formulation: Formulation) -> None:
        target = locate(formulation.target)
        if inspect.isfunction(target) and "problem" in inspect.signature(target).parameters:
            raise InputError("a solver function needs its family, such as `family: robust` or `family: mkl`")
        classifier = _classifier(formulation)
        if not (hasattr(classifier, "fit") and hasattr(classifier, "predict")):
            raise InputError(f"{formulation.target} has no fit and predict methods")


class BaselineFamily(ClassifierFamily):
    """A scikit-learn SVM on the unweighted mean of the kernels."""

    name = "baseline"
    axes = (KAPPA, R_A, N_COMPONENTS, C)
    defaults = MappingProxyType({R_A.name: 1.0})
    default_kernels = BANK
    takes_user_code = False

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[ClassifierProblem]:
        kernels = training.kernels.truncated(*method.truncation)
        problem = ClassifierProblem(
            classifier=locate(method.formulation.target)(kernel="precomputed", C=method[C]),
            train=kernels.mean_train(),
            inputs=kernels.mean_cross,
        )
        return BuiltProblem(method=method, training=training, problem=problem, basis=kernels)


def _classifier(formulation: Formulation) -> Any:
    return _instantiate({"_target_": formulation.target, **formulation.arguments})


def _instantiate(node: Any) -> Any:
    """Config as objects: a mapping with a ``_target_`` is called with its other keys, at any depth."""
    if isinstance(node, list):
        return [_instantiate(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    arguments = {key: _instantiate(value) for key, value in node.items() if key != "_target_"}
    return locate(node["_target_"])(**arguments) if "_target_" in node else arguments


CLASSIFIER = ClassifierFamily()
BASELINE = BaselineFamily()
