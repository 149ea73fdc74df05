"""The matrix of the Newton system, kept as the terms that it is made of."""

from dataclasses import dataclass

import numpy as np

from marginbench.tasks._common.jit import jit
from marginbench.tasks._common.types import Floats, Ints
from marginbench.tasks._families.robust.ipm.constraints import Constraints


@dataclass(frozen=True, kw_only=True, eq=False)
class Hessian:
    """The regulariser's identity, plus a block for each pair in the difference of its two classes' ``coef``::

        sum over its constraints of stiffness * a a'  +  spring * I  +  axis axis'  -  coupling coupling'

    where a is a row of the design, and I leaves out the intercept. The last three terms are for pairs with a cone: its
    N^-2, and what is left by eliminating its length t, whose own diagonal entry is ``pivot_roots`` squared.
    """

    active: Constraints
    stiffness: Floats
    springs: Floats
    axes: Floats
    couplings: Floats
    pivot_roots: Floats

    @classmethod
    def of(cls, active: Constraints, stiffness: Floats, points: Floats, etas: Floats) -> "Hessian":
        """``points`` and ``etas`` are the cones' scaling."""
        axes, couplings, pivot_roots = _cone_terms(
            points, etas, active.design, active.starts, active.rows, active.signs, active.radii, stiffness
        )
        return cls(
            active=active,
            stiffness=stiffness,
            springs=etas**-2,
            axes=axes,
            couplings=couplings,
            pivot_roots=pivot_roots,
        )

    def times(self, coef: Floats) -> Floats:
        active, differences = self.active, self.active.differences(coef)
        product = active.gather(self.stiffness * active.margins(active.scores(coef), np.zeros(0)))[0]
        product[:, :-1] += coef[:, :-1]
        vectors = self.axes * np.vecdot(self.axes, differences)[:, None]
        vectors -= self.couplings * np.vecdot(self.couplings, differences)[:, None]
        vectors[:, :-1] += self.springs[:, None] * differences[:, :-1]
        active.add_to_pairs(product, vectors)
        return product

    def component_blocks(self) -> Floats:
        """For each column of ``coef``, the (K, K) block that ties it to itself, less the terms of rank one."""
        active = self.active
        ties = _squares(active.design, active.starts, active.rows, self.stiffness)
        ties[: active.cones, :-1] += self.springs[:, None]
        blocks = np.zeros((ties.shape[1], active.n_classes, active.n_classes))
        blocks[:, active.first, active.second] = blocks[:, active.second, active.first] = -ties.T
        classes = np.arange(active.n_classes)
        blocks[:, classes, classes] = 1 - blocks.sum(axis=2) * (1 + 1e-10)  # The 1 alone may be lost to rounding.
        return blocks


@jit
def _cone_terms(
    points: Floats,
    etas: Floats,
    design: Floats,
    starts: Ints,
    rows: Ints,
    signs: Floats,
    radii: Floats,
    stiffness: Floats,
) -> tuple[Floats, Floats, Floats]:
    axes, couplings, pivot_roots = np.zeros(points.shape), np.zeros(points.shape), np.empty(len(points))
    for pair in range(len(points)):
        w, axis, coupling, scale = points[pair], axes[pair], couplings[pair], np.sqrt(2.0) / etas[pair]
        for s in range(len(w) - 1):
            axis[s] = scale * w[s + 1]
            coupling[s] = -scale * w[0] * axis[s]
        pivot = scale**2 * (w[0] ** 2 - 0.5)
        for c in range(starts[pair], starts[pair + 1]):
            row, weight = design[rows[c]], stiffness[c] * signs[c] * radii[c]
            pivot += stiffness[c] * radii[c] ** 2
            for s in range(len(row)):
                coupling[s] -= weight * row[s]
        pivot_roots[pair] = np.sqrt(pivot)
        for s in range(len(w)):
            coupling[s] /= pivot_roots[pair]
    return axes, couplings, pivot_roots


@jit
def _squares(design: Floats, starts: Ints, rows: Ints, stiffness: Floats) -> Floats:
    """The diagonal of each pair's sum of stiffness * a a'."""
    sums = np.zeros((len(starts) - 1, design.shape[1]))
    for pair in range(len(sums)):
        for c in range(starts[pair], starts[pair + 1]):
            row, total, weight = design[rows[c]], sums[pair], stiffness[c]
            for s in range(len(row)):
                total[s] += weight * row[s] ** 2
    return sums
