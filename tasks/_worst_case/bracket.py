"""The two figures between which a model's worst-case accuracy lies, by the best means that the model allows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

import numpy as np

from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._common.types import Bools, Floats, Ints
from marginbench.tasks._data.examples import Examples
from marginbench.tasks._data.streams import stream
from marginbench.tasks._worst_case import query_attack
from marginbench.tasks._worst_case.expansion import KernelExpansion
from marginbench.tasks._worst_case.kernel_bracket import certify_and_attack


class AttackKind(StrEnum):
    """What the attack went by. All but the first are weaker, and so tend to overstate the worst-case accuracy."""

    GRADIENT = "gradient"
    SCORES = "scores"
    LABELS = "labels"


def weakness(attack: str) -> int:
    """0 for the strongest kind of attack, and more for each weaker one."""
    return list(AttackKind).index(AttackKind(attack))


WEAK_ATTACKS = (AttackKind.SCORES, AttackKind.LABELS)


class FalseCertificateError(MarginbenchError):
    """An attack changed a prediction that the bound had proved safe."""


@dataclass(frozen=True, kw_only=True, eq=False)
class AttackTarget:
    """A fitted model on a fold's test examples, with all that its family can tell of it.

    Attributes:
        correct: Which examples it classifies correctly where they are.
        classify: Gives some examples their classes. It is told their true ones, for the rules that break ties by them.
        scores: Gives each class's score, if the model has scores.
        training: The training examples' features and classes.
        reads_features: Whether the model sees an example through its features alone, so that it can be moved.
        expansion: The model as sums of kernel values, if it is one.
        norm_bound: From a radius to which examples keep their class by a bound on the move in feature space, or None.
        declared_radius: If that bound rests on a user's ``feature_radius``, the input radius that this stands for.
    """

    examples: Examples
    labels: Ints
    correct: Bools
    classify: Callable[[Examples, Ints], Ints]
    scores: Callable[[Examples], Floats] | None
    training: tuple[Floats, Ints]
    reads_features: bool
    expansion: KernelExpansion | None = None
    norm_bound: Callable[[float], Bools | None] | None = None
    declared_radius: float = math.inf


@dataclass(frozen=True, kw_only=True, eq=False)
class Bracket:
    """What is known of a fold's test examples when each may move by a radius. What is not known is None.

    Attributes:
        certified: Which are provably classified correctly throughout their ball.
        survived: Which were classified correctly at every point that the attack tried.
        no_bound, no_attack: Why those are None.
        seconds: The CPU time that it took.
    """

    certified: Bools | None = None
    survived: Bools | None = None
    attack: AttackKind | None = None
    no_bound: str = "there is no bound for this model or kernel"
    no_attack: str = "the model does not predict from features, so there is nothing for an attack to move"
    seconds: float = 0.0

    @classmethod
    def at_radius_zero(cls, correct: Bools, *, has_kernels: bool) -> Self:
        """Nothing moves, so a kernel model's worst case is its accuracy. Any other is attacked only on request."""
        return cls(certified=correct, survived=correct) if has_kernels else cls(no_attack="attack_radius is 0")

    @property
    def contradictions(self) -> int:
        """How many certified examples did not survive. Anything but 0 means that the bound is wrong."""
        return 0 if self.certified is None or self.survived is None else int((self.certified & ~self.survived).sum())


def bracket(target: AttackTarget, radius: float, seed: int) -> Bracket:
    """Attack the correct examples within a positive ``radius``, and certify those that survive.

    Raises:
        FalseCertificateError: The two disagree.
    """
    with np.errstate(all="ignore"):  # a value that overflows proves nothing, and is no reason to warn
        found = _with_norm_bound(_attacked(target, radius, stream("attack", seed)), target, radius)
    if count := found.contradictions:
        if target.declared_radius < math.inf:
            return replace(
                found, certified=None, no_bound="an attack showed the kernel's feature_radius to be too small"
            )
        raise FalseCertificateError(
            f"at attack_radius={radius:g} an attack broke {count} certified examples, so the bound is wrong; "
            "please report this, and set attack_radius=0 to get the other scores"
        )
    return found


def _attacked(target: AttackTarget, radius: float, rng: np.random.Generator) -> Bracket:
    """The attack's side, and the bound's too if the model is an expansion in smooth kernels."""
    if not isinstance(target.examples.features, np.ndarray):
        return Bracket(no_attack="an attack needs dense rows, and this dataset's features are sparse")
    points, classes = target.examples.features[target.correct], target.labels[target.correct]

    def as_examples(moved: Floats) -> Examples:
        return Examples(features=moved, origins=target.examples.origins)

    def judge(examples: Ints, moved: Floats) -> Bools:
        return target.classify(as_examples(moved), classes[examples]) == classes[examples]

    def lead(examples: Ints, moved: Floats) -> Floats:
        assert target.scores is not None
        scores = target.scores(as_examples(moved))
        is_own = classes[examples, None] == np.arange(scores.shape[1])
        return scores[is_own] - np.where(is_own, -np.inf, scores).max(axis=1)

    def among_all(of_correct: Bools) -> Bools:
        result = np.zeros_like(target.correct)
        result[target.correct] = of_correct
        return result

    if target.expansion is not None and target.expansion.smooth:
        certified = survived = target.correct
        if len(points):
            certified, survived = map(
                among_all, certify_and_attack(target.expansion, points, classes, radius, judge, rng)
            )
        return Bracket(certified=certified, survived=survived, attack=AttackKind.GRADIENT)
    if not target.reads_features:
        return Bracket()
    kind, guide = (AttackKind.SCORES, lead) if target.scores else (AttackKind.LABELS, None)
    kept = query_attack.survivors(points, classes, radius, target.training, judge, guide, rng)
    return Bracket(survived=among_all(kept), attack=kind)


def _with_norm_bound(found: Bracket, target: AttackTarget, radius: float) -> Bracket:
    """Add what the family's own bound certifies, unless the expansion's bound, which includes it, applied."""
    if found.certified is not None or target.norm_bound is None:
        return found
    if radius > target.declared_radius:
        stands_for = f"the larger of noise and radius, here {target.declared_radius:g}"
        return replace(found, no_bound=f"the kernel's feature_radius stands for {stands_for}, and for no larger move")
    if (safe := target.norm_bound(radius)) is None:
        return found
    return replace(found, certified=safe & target.correct)
