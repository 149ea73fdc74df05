"""Checking a robust problem that a user built. The certificate's bound holds only for a valid one."""

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import NU
from marginbench.tasks._families._base.problem_checks import example_fields, finite_vector, real_array
from marginbench.tasks._families.robust.problem import RobustProblem


def checked_problem(problem: RobustProblem) -> RobustProblem:
    """The same problem, with arrays in place of any lists."""
    features = real_array("features", problem.features)
    if features.ndim != 2 or not features.size:
        raise InputError(f"features must have shape (n_samples, n_components), neither 0, not {features.shape}")
    if not np.isfinite(features).all():
        raise InputError("features holds NaN or infinity")
    radii = finite_vector("radii", problem.radii, len(features))
    if radii.min() < 0:
        raise InputError(f"radii must not be negative, and one is {radii.min():g}")
    nu = NU.check("nu", problem.nu)
    return RobustProblem(features=features, nu=nu, radii=radii, **example_fields(problem, len(features)))
