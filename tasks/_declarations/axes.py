"""The axes of a sweep's grid, each declared once.

The config's keys and their checks, result keys, caches, columns, printed names, MLflow's parameters and the report's
curves all derive from these declarations. A family may declare further axes in its own folder.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, TypeVar, get_args

from marginbench.tasks._common.checks import Check, flag, number, one_of, or_infinity, or_word, positive, text, whole
from marginbench.tasks._data.preparation import FeatureScaling, NoiseKind, NoiseOn
from marginbench.tasks._data.scalers import Scaler
from marginbench.tasks._declarations.conic_solvers import check_solver
from marginbench.tasks._kernels.spec import KernelSet

T = TypeVar("T")

_THE_DEFAULT: Any = object()


class Stage(StrEnum):
    """The first step of a fold-solve that an axis affects."""

    FOLD = "fold"
    FEATURES = "features"
    KERNELS = "kernels"
    PROBLEM = "problem"
    SOLVER = "solver"
    SCORING = "scoring"


@dataclass(frozen=True, kw_only=True, eq=False)
class Axis(Generic[T]):
    """A config key that takes one value or a list, and the column of the results that has its name.

    Attributes:
        type: The column's type.
        stage: Every family has the fold's axes and ``COMMON_AXES``, and others only if it lists them.
        default: One of three things. (1) A plain value, which for an axis of type ``str`` is any text. (2) The name
            of a fold axis, whose value it then takes. (3) Null or another word, which is looked up in the family's
            ``defaults``. If they lack it, it is the ``implied`` value, or else None. The last two are *automatic*.
        implied: The value that a key, a stored row or a stored config stands for when it does not name the axis. It is
            what the code did before the axis existed, and never changes. Give it when the default is another value.
            Like a default, it may name a fold axis.
        selectable: Whether ``select`` may choose it by inner cross-validation.
        overridden_by: The name of an axis whose value, unless it is None, makes this one unused.
        effect: For an axis whose values can all come to the same. From a value, the fold's axes by name and the
            kernels, it gives something that is equal for values that pose the same problem.
        label_aware: The values that look at a test example's true label, as no model can. Selection and the refit go
            by the default in their place.
        sets_task: Whether it says what is asked of a model, as the fold's axes all do, and not how one is fitted.
            Methods are compared only where they agree in it.
        curve: Its label in a figure, if the report should draw accuracy against it.
        worst_case: Whether the report draws certified accuracy against it too.
        logarithmic: Whether that figure has a log scale.
        warm_up: Gives the untimed warm-up solve's value from the real one's, so that both run the same code. Without
            it, the warm-up takes the default.
    """

    name: str
    type: type
    stage: Stage
    check: Check[T]
    default: Any
    implied: Any = _THE_DEFAULT
    selectable: bool = False
    overridden_by: str | None = None
    effect: Callable[[T, Mapping[str, Any], KernelSet | None], Hashable] | None = None
    label_aware: tuple[T, ...] = ()
    sets_task: bool = False
    curve: str | None = None
    worst_case: bool = False
    logarithmic: bool = False
    warm_up: Callable[[Any], T] | None = None

    def __post_init__(self) -> None:
        if self.implied is _THE_DEFAULT:
            object.__setattr__(self, "implied", self.typed_default)

    @property
    def automatic(self) -> bool:
        """Whether the default is null or a word, and not a value."""
        return self._is_word(self.default)

    def _is_word(self, value: Any) -> bool:
        return value is None or (isinstance(value, str) and self.type is not str)

    @property
    def typed_default(self) -> Any:
        """The default as the check would return it: 1.0 where the config shows 1."""
        return self.default if self.automatic else self.type(self.default)

    def implied_in(self, labels: Mapping[str, Any]) -> Any:
        """What ``implied`` comes to among a configuration's other labels."""
        return labels.get(self.implied) if self._is_word(self.implied) else self.implied

    def check_config(self, key: str, value: Any) -> Any:
        """Check a value in a config, which may also be the automatic default, or the implied value."""
        if self._is_word(value) and value == self.implied:
            return value
        return (or_word(self.check, self.default) if self.automatic else self.check)(key, value)

    def resolve(self, value: Any, fold_values: Mapping[str, Any], family_defaults: Mapping[str, Any]) -> Any:
        """A checked value, with an automatic default replaced by what it stands for."""
        if not self._is_word(value):
            return value
        if value in fold_values:
            return fold_values[value]
        return family_defaults.get(self.name, None if self._is_word(self.implied) else self.implied)


def _installed_solver(key: str, value: Any) -> str:
    check_solver(name := text(key, value).lower())
    return name


def _unchanged(value: str) -> str:
    return value


def _scaling_effect(scaling: str, fold: Mapping[str, Any], kernels: KernelSet | None) -> Hashable:
    """Sequence kernels and precomputed ones read no features."""
    return scaling if kernels is None or kernels.needs_features else None


def _scaler_effect(scaler: str, fold: Mapping[str, Any], kernels: KernelSet | None) -> Hashable:
    return None if fold.get(FEATURE_SCALING.name) == "none" else _scaling_effect(scaler, fold, kernels)


def _effect_with_noise(value: str, fold: Mapping[str, Any], kernels: KernelSet | None) -> Hashable:
    return value if fold[NOISE.name] else None


def _components_from_effect(rows: str, fold: Mapping[str, Any], kernels: KernelSet | None) -> Hashable:
    """Without noise on the training rows, the noisy rows are the clean ones."""
    return rows if fold[NOISE.name] and fold[NOISE_ON.name] != "test" else None


def _radius_effect(radius: float, fold: Mapping[str, Any], kernels: KernelSet | None) -> Hashable:
    """A kernel's own ``feature_radius`` stands for every radius above 0."""
    return radius > 0 if kernels and all(member.feature_radius for member in kernels.members) else radius


def _norm_effect(norm: float, fold: Mapping[str, Any], kernels: KernelSet | None) -> Hashable:
    """A single kernel has the weight 1 in every norm."""
    return None if kernels and len(kernels.members) == 1 else norm


NOISE = Axis(
    name="noise", type=float, stage=Stage.FOLD, check=number(at_least=0), default=0, curve="noise", worst_case=True
)
SEED = Axis(name="seed", type=int, stage=Stage.FOLD, check=whole(0), default=0)
FEATURE_SCALING: Axis[Any] = Axis(
    name="feature_scaling",
    type=str,
    stage=Stage.FOLD,
    check=one_of(*get_args(FeatureScaling)),
    default="fold",
    effect=_scaling_effect,
)
NOISE_ON: Axis[Any] = Axis(
    name="noise_on",
    type=str,
    stage=Stage.FOLD,
    check=one_of(*get_args(NoiseOn)),
    default="both",
    effect=_effect_with_noise,
)
NOISE_KIND: Axis[Any] = Axis(
    name="noise_kind",
    type=str,
    stage=Stage.FOLD,
    check=one_of(*get_args(NoiseKind)),
    default="sphere",
    effect=_effect_with_noise,
)
LABEL_NOISE = Axis(
    name="label_noise", type=float, stage=Stage.FOLD, check=number(at_least=0, below=1), default=0, curve="label noise"
)
TRAIN_SHARE = Axis(
    name="train_share",
    type=float,
    stage=Stage.FOLD,
    check=number(above=0, at_most=1),
    default=1,
    curve="share of the training rows",
    logarithmic=True,
)

# It belongs to a method and not to the fold, so that `select` can choose it. It sets the task because noise and
# attacks are measured in its units.
SCALER: Axis[Any] = Axis(
    name="scaler",
    type=str,
    stage=Stage.FEATURES,
    check=one_of(*get_args(Scaler)),
    default=None,
    implied="range",
    selectable=True,
    effect=_scaler_effect,
    sets_task=True,
)
# What null stands for on a user's own features, in which one long tail or typing error would take up the whole range.
SCALER_FOR_OWN_DATA: Scaler = "robust"

R_A = Axis(
    name="r_a",
    type=float,
    stage=Stage.KERNELS,
    check=number(above=0, at_most=1),
    default=1,
    implied=None,  # null is the family's paper's value
    selectable=True,
    overridden_by="n_components",
    curve="R_a",
    worst_case=True,
    warm_up=lambda _: 0.9,  # below 1, so that eigenvectors are computed
)
N_COMPONENTS = Axis(
    name="n_components", type=int, stage=Stage.KERNELS, check=whole(1), default=None, curve="components"
)
EIGEN_SOLVER = Axis(name="eigen_solver", type=str, stage=Stage.KERNELS, check=one_of("auto", "exact"), default="auto")
COMPONENTS_FROM = Axis(
    name="components_from",
    type=str,
    stage=Stage.KERNELS,
    check=one_of("noisy", "clean"),
    default="noisy",
    effect=_components_from_effect,
)

RADIUS = Axis(
    name="radius",
    type=float,
    stage=Stage.PROBLEM,
    check=number(at_least=0),
    default=NOISE.name,
    selectable=True,
    effect=_radius_effect,
    curve="radius",
    worst_case=True,
    warm_up=lambda _: 0.1,  # above 0, so that the problem has cones
)
C = Axis(
    name="c",
    type=float,
    stage=Stage.PROBLEM,
    check=positive,
    default=1,
    selectable=True,
    curve="C",
    logarithmic=True,
)
NU = Axis(
    name="nu",
    type=float,
    stage=Stage.PROBLEM,
    check=number(above=0, at_most=1),
    default=0.05,
    selectable=True,
    curve="nu",
    logarithmic=True,
)
NORM = Axis(
    name="norm",
    type=float,
    stage=Stage.PROBLEM,
    check=or_infinity(number(at_least=1)),
    default=1,
    selectable=True,
    effect=_norm_effect,
    warm_up=lambda norm: 2.0 if norm > 1 else norm,
)
LOSSES = ("hinge", "squared_hinge", "logistic")
LOSS = Axis(name="loss", type=str, stage=Stage.PROBLEM, check=one_of(*LOSSES), default="hinge", warm_up=_unchanged)

# Its value reaches a family as the training set's `sample_weight`.
CLASS_WEIGHT = Axis(
    name="class_weight", type=str, stage=Stage.PROBLEM, check=one_of("balanced"), default=None, selectable=True
)
# Its value is written into the RBF kernels that have no width of their own, and reaches a key through them.
KAPPA = Axis(
    name="kappa",
    type=float,
    stage=Stage.KERNELS,
    check=positive,
    default="scale",
    selectable=True,
    curve="kappa",
    logarithmic=True,
)
# A factor on the widths of those same kernels. Unlike `kappa`, one range of it suits any data.
WIDTH = Axis(
    name="width",
    type=float,
    stage=Stage.KERNELS,
    check=positive,
    default=None,
    selectable=True,
    curve="width",
    logarithmic=True,
)

SOLVER = Axis(
    name="solver", type=str, stage=Stage.SOLVER, check=_installed_solver, default="clarabel", warm_up=_unchanged
)
TOL = Axis(name="tol", type=float, stage=Stage.SOLVER, check=number(above=0, below=1), default=None)
# It is set only for methods that have no probabilities of their own. False is the same as null.
PROBABILITIES = Axis(
    name="probabilities",
    type=bool,
    stage=Stage.SOLVER,
    check=lambda key, value: flag(key, value) or None,
    default=None,
    warm_up=bool,
)

TIES = Axis(
    name="ties",
    type=str,
    stage=Stage.SCORING,
    check=one_of("lowest", "correct", "wrong"),
    default="lowest",
    label_aware=("correct", "wrong"),
)
ATTACK_RADIUS = Axis(
    name="attack_radius",
    type=float,
    stage=Stage.SCORING,
    check=number(at_least=0),
    default=NOISE.name,
    sets_task=True,
    warm_up=lambda radius: 0.5 if radius else 0.0,  # large enough to need the attack and the bound
)

COMMON_AXES: tuple[Axis[Any], ...] = (SCALER, PROBABILITIES, ATTACK_RADIUS)
