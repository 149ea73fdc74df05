"""What a family of models must declare and do. Sweeps and estimators fit through the same family object."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic

from marginbench.tasks._data.dataset import Dataset
from marginbench.tasks._declarations.axes import COMMON_AXES, Axis, Stage
from marginbench.tasks._declarations.measures import Measure
from marginbench.tasks._families._base.collapse import Collapse, one_class_on_test, one_class_on_training
from marginbench.tasks._families._base.formulation import Formulation, Method
from marginbench.tasks._families._base.steps import BuiltProblem, Evaluation, Fit, HeldOutSet, ProblemT, TrainingSet
from marginbench.tasks._kernels.spec import KernelSet
from marginbench.tasks._worst_case.bracket import AttackTarget

# The widths that a search gives one RBF kernel, as multiples of the mean squared distance between training rows.
WIDTHS = {"low": 0.05, "high": 20, "log": True}
SVM_COLLAPSE_ADVICE = (
    "The intercepts outweigh the kernels, since C is too small or the kernels are too narrow or too wide for the data; "
    "raise c (an estimator's C), try other kernels, or set class_weight=balanced."
)


class Family(ABC, Generic[ProblemT]):
    """A kind of model. Each step takes what the one before it returned, and a family keeps no state.

    Attributes:
        name: As catalogue entries and the column ``family`` spell it.
        revision: Raise it when a change to the family alters the results of all its formulations, users' too.
        axes: The axes that all its formulations use, besides the fold's and ``COMMON_AXES``. The last varies
            fastest in a grid.
        optional_axes: The axes that a formulation uses only if its entry lists them.
        default_user_axes: The optional axes of a user's formulation whose entry lists none.
        defaults: The value of each axis that the config leaves null, by the name of the axis.
        space: What a search tries where the config sets nothing, as the config would give it.
        default_kernels: The catalogue's kernel to use if the sweep names none. None means that it uses no kernels.
        learns_kernel_weights: Whether it weights several kernels itself. Other families take their mean.
        has_certificate: Whether its solves are judged by a duality gap, as those of a ``CertifiedFamily`` are.
        compacts: Whether ``compact`` makes a saved model's size independent of the number of components.
        takes_user_code: Whether a sweep may add a formulation to it by ``_target_``.
        measures: The measures that only this family records.
    """

    name: str
    revision = 1
    axes: tuple[Axis[Any], ...] = ()
    optional_axes: tuple[Axis[Any], ...] = ()
    default_user_axes: tuple[Axis[Any], ...] = ()
    defaults: Mapping[str, Any] = MappingProxyType({})
    space: Mapping[str, Any] = MappingProxyType({})
    default_kernels: str | None = None
    learns_kernel_weights = False
    has_certificate = False
    compacts = False
    takes_user_code = True
    measures: tuple[Measure, ...] = ()

    @abstractmethod
    def build(self, method: Method, training: TrainingSet) -> BuiltProblem[ProblemT]:
        """Pose the problem. Its time counts as preparation."""

    @abstractmethod
    def fit(self, built: BuiltProblem[ProblemT]) -> Fit:
        """Solve the problem, and time that."""

    def evaluate(self, built: BuiltProblem[ProblemT], predictor: Any, test: HeldOutSet) -> Evaluation:
        """Predict the test examples. A family that has scores adds them."""
        return Evaluation(built=built, predictor=predictor, test=test, predicted=predictor(test.examples))

    def attack_target(self, evaluation: Evaluation) -> AttackTarget:
        """The model as something to query. A family on kernels adds what the gradient attack and the bound need."""
        predictor, training, test = evaluation.predictor, evaluation.built.training, evaluation.test
        members = training.kernels.gram.members if training.fitted_kernels else ()
        return AttackTarget(
            examples=test.examples,
            labels=test.labels,
            correct=evaluation.correct,
            classify=lambda examples, _: predictor(examples),
            scores=None if evaluation.scores is None else getattr(predictor, "scores", None),
            training=(training.examples.features, training.labels),
            reads_features=test.examples.features.size > 0 and all(member.spec.needs_features for member in members),
        )

    def never_evaluated(self, formulation: Formulation) -> Collection[str]:
        """The values of ``Measure.needs`` that it is known, before any solve, not to give."""
        return ("probabilities",) if self.default_kernels else ("probabilities", "bound")

    def collapse(self, built: BuiltProblem[ProblemT], predictor: Any, tested: Evaluation | None) -> Collapse | None:
        """How the model fails to tell classes apart, if it does. An estimator is not ``tested``."""
        if tested is not None and one_class_on_test(tested.test.labels, tested.predicted):
            return Collapse.ONE_CLASS
        undecided = tested is None or len(set(tested.predicted.tolist())) == 1
        if undecided and one_class_on_training(predictor, built.training):
            return Collapse.ONE_CLASS
        return Collapse.FUSED if self.fuses_classes(built, predictor) else None

    def fuses_classes(self, built: BuiltProblem[ProblemT], predictor: Any) -> bool:
        """Whether the model has two classes whose scores differ by the same amount on every example."""
        return False

    def collapse_advice(self, settings: Mapping[str, Any]) -> str:
        """The likely cause, and what to change, when a model with these settings cannot tell classes apart."""
        return "It may be regularised too strongly, or favour a large class; try other settings or class weights."

    def compact(self, predictor: Any) -> Any:
        """The predictor without what only fitting and evaluating need, since ``save`` keeps one for every fold."""
        return predictor

    @abstractmethod
    def check_target(self, formulation: Formulation) -> None:
        """Before any solve, raise an error if a user's ``_target_`` cannot be called as this family calls it."""

    def unusable_axes(self, formulation: Formulation) -> Mapping[str, str]:
        """Those of the family's axes that a user's ``_target_`` cannot follow, by name, each with the reason."""
        return {}

    def on_dataset(
        self, formulation: Formulation, dataset: Dataset, sampled: Collection[int], drawn: bool
    ) -> Formulation:
        """Before any solve, the formulation with all else that its results on this dataset, and so their keys, rest on.

        ``sampled`` has the numbers of classes in a scaling sweep's problems. ``drawn`` means that rows are synthetic.
        """
        return formulation

    def check_kernels(self, formulation: Formulation, kernels: KernelSet, values: Mapping[str, Sequence[Any]]) -> None:
        """Before any solve, raise InputError if the kernels cannot serve the axes' ``values``."""

    def axes_of(self, formulation: Formulation) -> tuple[Axis[Any], ...]:
        """The axes that a formulation uses, besides those of the fold."""
        optional = {axis.name: axis for axis in self.optional_axes}
        first, *last = COMMON_AXES
        return (first, *self.axes, *(optional[name] for name in formulation.axes), *last)

    def fixed_axes(self, formulation: Formulation) -> list[Axis[Any]]:
        """The optional axes of the problem that a formulation cannot vary. It solves with their defaults."""
        unused = [axis for axis in self.optional_axes if axis.name not in formulation.axes]
        return [axis for axis in unused if axis.stage is Stage.PROBLEM and not axis.automatic]
