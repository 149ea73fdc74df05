"""The two families that have no certificate: a user's classifier, and the baseline on the mean kernel."""

import inspect
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import attrgetter
from types import MappingProxyType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.catalog import locate
from marginbench.tasks._common.clock import cpu_seconds
from marginbench.tasks._common.errors import InputError
from marginbench.tasks._common.nested import texts
from marginbench.tasks._common.stopwatch import Stopwatch, cached
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._declarations.axes import CLASS_WEIGHT, KAPPA, N_COMPONENTS, R_A, WIDTH, Axis, C
from marginbench.tasks._families._base.family import SVM_COLLAPSE_ADVICE, WIDTHS, Family
from marginbench.tasks._families._base.formulation import Formulation, Method
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._families._base.steps import BuiltProblem, Evaluation, Fit, HeldOutSet, TrainingSet
from marginbench.tasks._families.classifier.arguments import instantiate, refuse_lists_of_candidates
from marginbench.tasks._families.classifier.expansion import our_estimator, with_expansion
from marginbench.tasks._families.classifier.groups import check_groups, group_arguments
from marginbench.tasks._families.classifier.labels import labelled, may_lack_class, with_labels
from marginbench.tasks._families.classifier.libsvm import SVCPredictor
from marginbench.tasks._families.classifier.predictor import SCORING_METHODS, ClassifierPredictor, names_ovo
from marginbench.tasks._families.classifier.weights import weighted, why_not_weighted
from marginbench.tasks._kernels.spec import BANK
from marginbench.tasks._kernels.truncated import Truncated
from marginbench.tasks._worst_case.bracket import AttackTarget

_REASON_CHARACTERS = 200
_SAMPLE_ROWS = 30  # of each class, on which a fitted classifier shows what its answers mean
# The mean kernel on a fold's test examples, which every value of `c` shares. It is freed with the training kernels.
_TEST_KERNELS: WeakKeyDictionary[Truncated, dict[Examples, Floats]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassifierProblem:
    """An unfitted classifier, the matrix to fit it on, and what it is to call each class of the training set."""

    classifier: Any
    train: Floats
    labels: Ints
    fit_arguments: Mapping[str, Any] = field(default_factory=dict)


class ClassifierFamily(Family[ClassifierProblem]):
    """Anything with ``fit`` and ``predict``, on the encoded features."""

    name = "classifier"
    axes: tuple[Axis[Any], ...] = (CLASS_WEIGHT,)

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[ClassifierProblem]:
        by_name = method.formulation.labels
        labels = np.array([by_name[name] for name in training.class_names] if by_name else range(training.n_classes))
        return BuiltProblem(method=method, training=training, problem=_problem(method, training, labels))

    def fit(self, built: BuiltProblem[ClassifierProblem]) -> Fit:
        """Fit on the labels as they are, and again on 0 .. K - 1 if the classifier turns out to need those."""
        positions = np.argsort(np.argsort(built.problem.labels))
        if _has_unknown_code(built.method.formulation) and (positions != built.problem.labels).any():
            # Such a classifier raises an error, or takes means of classes that have no rows.
            with suppress(Exception), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                fit = _fit(built)
                if _answers_in_labels(fit.predictor, _sample(built.training)):
                    return fit
            built = replace(built, problem=_problem(built.method, built.training, positions))
        return _fit(built)

    def attack_target(self, evaluation: Evaluation) -> AttackTarget:
        target = super().attack_target(evaluation)
        return with_expansion(target, evaluation.predictor) if evaluation.built.method.formulation.bounded else target

    def evaluate(self, built: BuiltProblem[ClassifierProblem], predictor: Any, test: HeldOutSet) -> Evaluation:
        evaluation = super().evaluate(built, predictor, test)
        if not test.wants_scores:
            return evaluation
        found = _attempt("scores", predictor, test.examples)
        if "scores" in found and predictor.scores_are_probabilities:
            found["probabilities"] = found["scores"]
        elif predictor.has_probabilities:
            found |= _attempt("probabilities", predictor, test.examples)
        return replace(evaluation, **found)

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
        has = {
            "scores": any(hasattr(classifier, name) for name in SCORING_METHODS),
            "probabilities": hasattr(classifier, "predict_proba"),
            "bound": our_estimator(classifier) is not None,
        }
        return [name for name in has if not has[name]]

    def on_dataset(
        self, formulation: Formulation, dataset: Dataset, sampled: Collection[int], drawn: bool
    ) -> Formulation:
        if formulation.shipped:
            return formulation
        classifier = instantiate(_entry(formulation))
        lack = f"dataset {dataset.name!r} has none; name their column under groups" if dataset.groups is None else None
        check_groups(formulation.name, classifier, "a sweep over sizes has none" if sampled else lack)
        labels, arguments = labelled(dataset, formulation.arguments, drawn=drawn)
        in_order = list(labels.values()) == list(range(len(labels)))
        as_numbered = drawn or (in_order and not sampled and not may_lack_class(dataset))
        by_decisions = hasattr(classifier, "decision_function") and not hasattr(classifier, "predict_proba")
        may_score_pairs = names_ovo(classifier) or (by_decisions and _has_unknown_code(formulation))
        # Keys without this mark may stand for an AUC or an attack that took three pairs of classes for three classes.
        mark = " pairs" if may_score_pairs and 3 in (sampled or [len(labels)]) else ""
        if not (sampled or lack) and any(group_arguments(classifier)):
            mark += " groups"  # keys without it stand for fits that were given none
        return replace(
            formulation,
            arguments=arguments,
            labels={} if as_numbered else labels,
            bounded=our_estimator(classifier) is not None,
            revision=formulation.revision + mark,
        )

    def unusable_axes(self, formulation: Formulation) -> Mapping[str, str]:
        reason = why_not_weighted(_entry(formulation))
        return {CLASS_WEIGHT.name: reason} if reason else {}


class BaselineFamily(ClassifierFamily):
    """A scikit-learn SVM on the unweighted mean of the kernels."""

    name = "baseline"
    axes = (KAPPA, WIDTH, R_A, N_COMPONENTS, C, CLASS_WEIGHT)
    defaults = MappingProxyType({R_A.name: 1.0})
    space = MappingProxyType({"kernels": "rbf", C.name: {"low": 0.1, "high": 1000, "log": True}, WIDTH.name: WIDTHS})
    default_kernels = BANK
    takes_user_code = False

    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[ClassifierProblem]:
        kernels = training.kernels.truncated(*method.truncation)
        problem = ClassifierProblem(
            classifier=locate(method.formulation.target)(kernel="precomputed", C=method[C]),
            fit_arguments={"sample_weight": training.sample_weight} if method.get(CLASS_WEIGHT) else {},
            train=kernels.mean_train(),
            labels=np.arange(training.n_classes),
        )
        return BuiltProblem(method=method, training=training, problem=problem, basis=kernels)

    def fit(self, built: BuiltProblem[ClassifierProblem]) -> Fit:
        from sklearn import config_context  # slow to import

        problem, start = built.problem, cpu_seconds()
        with config_context(assume_finite=True, skip_parameter_validation=True):  # kernels and axes are checked
            svc = problem.classifier.fit(problem.train, built.training.labels, **problem.fit_arguments)
        predictor = SVCPredictor(svc=svc, kernels=built.training.kernels.truncated(*built.method.truncation))
        return Fit(status=Status.UNCERTIFIED, predictor=predictor, solve_seconds=cpu_seconds() - start)

    def evaluate(self, built: BuiltProblem[ClassifierProblem], predictor: SVCPredictor, test: HeldOutSet) -> Evaluation:
        kernels, examples = predictor.kernels, test.examples
        shared = _TEST_KERNELS.setdefault(kernels, {})
        kernel = cached(kernels, examples, lambda: kernels.mean_cross(examples), shared)
        if not memory.may_store(kernel.nbytes):
            shared.clear()
        predicted, scores = predictor.classes_and_scores(kernel)
        return Evaluation(built=built, predictor=predictor, test=test, predicted=predicted, scores=scores)

    def attack_target(self, evaluation: Evaluation) -> AttackTarget:
        expansion = evaluation.predictor.expansion(evaluation.built.training.kernels.gram)
        return replace(super().attack_target(evaluation), expansion=expansion)

    def never_evaluated(self, formulation: Formulation) -> Collection[str]:
        return Family.never_evaluated(self, formulation)

    def collapse_advice(self, settings: Mapping[str, Any]) -> str:
        return SVM_COLLAPSE_ADVICE


def _attempt(kind: str, predictor: Any, examples: Examples) -> dict[str, Any]:
    """The field of an ``Evaluation`` with the ``scores`` or the ``probabilities``, or with why there are none."""
    try:
        with Stopwatch().running():  # they serve the measures, so they are no part of the time to predict
            return {kind: getattr(predictor, kind)(examples)}
    except Exception as error:  # a classifier needs only `predict`, so its accuracy stands whatever this raises
        cause = str(error) if isinstance(error, InputError) else f"its {kind} raised {type(error).__name__}: {error}"
        return {f"no_{kind}": cause.partition("\n")[0][:_REASON_CHARACTERS]}


def _entry(formulation: Formulation) -> dict[str, Any]:
    return {"_target_": formulation.target, **formulation.arguments}


def _has_unknown_code(formulation: Formulation) -> bool:
    """Whether some part of it is neither scikit-learn's nor ours, which take any whole numbers as labels."""
    targets = (text for place, text in texts(_entry(formulation)) if place[-1] == "_target_")
    return not all(target.startswith(("sklearn.", "marginbench.")) for target in targets)


def _problem(method: Method, training: TrainingSet, labels: Ints) -> ClassifierProblem:
    """A user's classifier, to be fitted with these labels for the training set's classes."""
    given = dict(zip(training.class_names, labels.tolist(), strict=False))
    new = {label: given.get(name) for name, label in method.formulation.labels.items()}
    entry, class_weight = with_labels(_entry(method.formulation), new), method.get(CLASS_WEIGHT)
    classifier, fit_arguments = (
        weighted(entry, class_weight, training.sample_weight) if class_weight else (instantiate(entry), {})
    )
    if training.groups is not None:
        fit_arguments |= {name: training.groups.copy() for name, _ in group_arguments(classifier)}
    return ClassifierProblem(
        classifier=classifier,
        fit_arguments=fit_arguments,
        train=training.examples.features.copy(),  # a classifier may write to it, and later solves share the fold
        labels=labels,
    )


def _fit(built: BuiltProblem[ClassifierProblem]) -> Fit:
    problem, training = built.problem, built.training
    classifier, labels = problem.classifier, problem.labels[training.labels]
    start = cpu_seconds()
    classifier.fit(problem.train, labels, **problem.fit_arguments)
    seconds = cpu_seconds() - start
    fitted = ClassifierPredictor(
        classifier=classifier, inputs=attrgetter("features"), n_classes=training.n_classes, labels=problem.labels
    )
    by_pairs = False
    with suppress(Exception):  # what its scores raise is reported when they are asked for
        # Judged once and on every class, since a few test rows may not show it.
        if _has_unknown_code(built.method.formulation) or names_ovo(classifier):
            by_pairs = fitted.scores_pairs(_sample(training).features)
    return Fit(status=Status.UNCERTIFIED, predictor=replace(fitted, by_pairs=by_pairs), solve_seconds=seconds)


def _sample(training: TrainingSet) -> Examples:
    rows = [np.flatnonzero(training.labels == number)[:_SAMPLE_ROWS] for number in range(training.n_classes)]
    return training.examples.take(np.concatenate(rows))


def _answers_in_labels(predictor: Any, sample: Examples) -> bool:
    """Whether a fitted classifier goes by its labels, and not by positions. If not, this may also raise an error."""
    predicted = predictor.labels[predictor(sample)]
    if hasattr(predictor.classifier, "classes_"):
        return set(np.ravel(predictor.classifier.classes_)) == set(predictor.labels)
    if any(hasattr(predictor.classifier, name) for name in SCORING_METHODS) and not predictor.by_pairs:
        predictor.scores(sample)
    return not np.isin(predicted, range(predictor.n_classes)).all()


CLASSIFIER = ClassifierFamily()
BASELINE = BaselineFamily()
