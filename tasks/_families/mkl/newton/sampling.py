"""A start for a large problem, from the solution of the same problem on a sample of its examples."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from marginbench.tasks._data.sampling import stratified_order
from marginbench.tasks._families.mkl.problem import MKLProblem, MKLSolution

# With fewer examples, the sample's solve costs about as much as it saves.
_MIN_EXAMPLES = 500
# The sample has one in this many examples, and some of each class, and so costs about a sixteenth.
_EXAMPLES_PER_SAMPLED = 4
# Each sampled example's loss counts this many times. The full ratio would make the sample's problem much harder.
_WEIGHT_FACTOR = 2.0


def start_from_sample(problem: MKLProblem, solve: Callable[[MKLProblem], MKLSolution]) -> MKLSolution | None:
    """What ``solve`` finds on a sample, as a warm start for the whole problem; None if that would not pay.

    It saves most of the Newton steps on the weights, and above all the SVM at equal weights, which is often the most
    ill-conditioned. Its scores also tell the first working set which examples matter.
    """
    labels = problem.labels
    if len(labels) < max(_MIN_EXAMPLES, _EXAMPLES_PER_SAMPLED * problem.n_classes) or len(problem.kernels) == 1:
        return None
    # At random, since rows often come in a pattern that a fixed stride would follow.
    rows = np.sort(stratified_order(labels, np.random.default_rng(0))[: len(labels) // _EXAMPLES_PER_SAMPLED])
    weights = _WEIGHT_FACTOR * problem.sample_weight[rows]
    solution = solve(replace(problem, kernels=problem.kernels.subset(rows), labels=labels[rows], sample_weight=weights))
    assert solution.model is not None
    coef = np.zeros((len(labels), problem.n_classes))
    coef[rows] = solution.model.dual_coef
    return replace(solution, model=replace(solution.model, dual_coef=coef), multipliers=None)
