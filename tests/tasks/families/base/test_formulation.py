import time

import numba
import numpy as np
import pytest

from marginbench import InputError, RobustModel, RobustProblem, Solution
from marginbench.tasks._families._base import certified
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.registry import solve_certified

PROBLEM = RobustProblem(
    features=np.eye(2), labels=np.arange(2), n_classes=2, nu=0.5, radii=np.zeros(2), sample_weight=np.ones(2)
)


def solve_with(function, monkeypatch):
    monkeypatch.setattr(certified, "locate", lambda target: function)
    mine = Formulation(name="mine", family="robust", target="mine")
    return solve_certified(mine, PROBLEM, tol=1e-4)


def test_compiling_is_no_part_of_solving(monkeypatch):
    def compiling(problem):
        numba.njit(lambda x: x.sum())(problem.radii)
        return Solution(model=RobustModel(weights=np.zeros((2, 2)), intercept=np.zeros(2)))

    start = time.process_time()
    outcome = solve_with(compiling, monkeypatch)
    assert outcome.solve_seconds < (time.process_time() - start) / 2
    assert (outcome.certificate.status, outcome.certificate.objective) == ("uncertified", 1)


def test_an_answer_of_another_type_is_named(monkeypatch):
    with pytest.raises(InputError, match="mine returned a tuple"):
        solve_with(lambda problem, tol: (0, tol), monkeypatch)
