"""Small compiled functions that the compiled loops of any file may call.

Numba does not notice a change here in its callers. After one, delete the ``*.nbi`` files under ``tasks/``.
"""

import numpy as np
from numpy.typing import NDArray

from marginbench.tasks._common.jit import jit

# A 32-bit linear congruential generator, so that an order is the same on every run.
_LCG_MULTIPLIER, _LCG_INCREMENT, _LCG_BITS = 1664525, 1013904223, 32
_LCG_MASK = 2**_LCG_BITS - 1


@jit
def shuffle(order: NDArray[np.uintp], seed: int) -> int:
    """Shuffle in place by the Fisher-Yates method, and return the generator's next seed."""
    for position in range(len(order)):
        seed = (seed * _LCG_MULTIPLIER + _LCG_INCREMENT) & _LCG_MASK
        drawn = position + (seed * (len(order) - position) >> _LCG_BITS)
        order[position], order[drawn] = order[drawn], order[position]
    return seed
