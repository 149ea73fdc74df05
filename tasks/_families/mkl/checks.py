"""Checking an MKL problem that a user built. The certificate's bound holds only for a valid one."""

from typing import Any

import numpy as np

from marginbench.tasks._common.errors import InputError
from marginbench.tasks._declarations.axes import LOSS, NORM, C
from marginbench.tasks._families._base.problem_checks import example_fields, real_array
from marginbench.tasks._families.mkl.problem import MKLProblem
from marginbench.tasks._kernels.checks import checked_kernel
from marginbench.tasks._kernels.stack import DenseStack, KernelStack


def checked_problem(problem: MKLProblem) -> MKLProblem:
    """The same problem, with arrays in place of any lists, and its kernels as a stack."""
    kernels = _checked_kernels(problem.kernels)
    return MKLProblem(
        kernels=kernels,
        c=C.check("c", problem.c),
        loss=LOSS.check("loss", str(problem.loss)),
        norm=NORM.check("norm", problem.norm),
        **example_fields(problem, kernels.shape[1]),
    )


def _checked_kernels(kernels: Any) -> KernelStack:
    if isinstance(kernels, KernelStack):  # a sweep or an estimator built it, and it may be too large to store
        return kernels
    matrices = real_array("kernels", kernels)
    if matrices.ndim != 3 or not matrices.size:
        raise InputError(f"kernels must have shape (n_kernels, n_samples, n_samples), none 0, not {matrices.shape}")
    # With an indefinite kernel the dual objective is no lower bound, and a poor model could pass.
    checked = [checked_kernel(f"kernels[{k}]", matrix, len(matrix)) for k, matrix in enumerate(matrices)]
    return DenseStack(np.stack(checked))
