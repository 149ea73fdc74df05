"""What `robust_ipm` needs to know of an iterate, whichever method found it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from marginbench.tasks._families._base.solution import Solution
from marginbench.tasks._families.robust.certificate import RAY_TOLERANCE
from marginbench.tasks._families.robust.ipm.evaluation import EvaluatedIterate
from marginbench.tasks._families.robust.ipm.fusing import fused_coef
from marginbench.tasks._families.robust.problem import RobustSolution


class CandidateAnswer(Protocol):
    @property
    def gap(self) -> float:
        """An estimate of the certificate's gap."""

    @property
    def suggests_ray(self) -> bool:
        """Whether the multipliers may prove that there is no hard margin."""

    def solution(self) -> RobustSolution:
        """The model and the multipliers, in the units of the given problem."""


@dataclass(frozen=True)
class PathCandidate:
    """An iterate of the interior-point method."""

    iterate: EvaluatedIterate
    hard_margin: bool

    @cached_property
    def gap(self) -> float:
        return self.iterate.gap(hard_margin=self.hard_margin)

    @property
    def suggests_ray(self) -> bool:
        iterate = self.iterate
        return self.hard_margin and bool(np.linalg.norm(iterate.gradient) <= RAY_TOLERANCE * iterate.alpha.sum())

    def solution(self) -> RobustSolution:
        iterate, constraints = self.iterate, self.iterate.constraints
        multipliers = constraints.to_multipliers(iterate.alpha, iterate.point.pair_vectors)
        return Solution(model=constraints.form.to_model(fused_coef(iterate)), multipliers=multipliers)
