"""Arithmetic on sparse rows that SciPy would make dense."""

import numpy as np
from scipy import sparse

from marginbench.tasks._common.types import Floats


def less_vector(rows: sparse.csr_array, vector: Floats) -> sparse.csr_array:
    """Each row less ``vector``. Only the columns in which that is not zero are filled in."""
    return rows - sparse.csr_array(np.ones((rows.shape[0], 1))) @ sparse.csr_array(vector[None])
