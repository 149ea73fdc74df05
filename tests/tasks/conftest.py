from unittest.mock import patch

import pytest

from marginbench.tasks._families._base import certified
from marginbench.tasks._families._base.formulation import Formulation
from marginbench.tasks._families.registry import solve_certified


@pytest.fixture(scope="session")
def as_users():
    """Judges a solution as the answer of a user's solver."""

    def judge(family, problem, solution, tol):
        with patch.object(certified, "locate", return_value=lambda problem: solution):
            return solve_certified(Formulation(name="mine", family=family, target="mine.solve"), problem, tol=tol)

    return judge
