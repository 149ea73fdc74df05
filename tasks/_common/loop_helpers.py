"""Small compiled functions that the compiled loops of any file may call.

Numba does not notice a change here in its callers. After one, delete the ``*.nbi`` files under ``tasks/``.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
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


@intrinsic
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        )
        # For reading, into the nearest cache, as data.
        builder.call(hint, [builder.bitcast(builder.gep(start, [arguments[1]]), pointer), word(0), word(3), word(1)])

    return numba.void(array, index), generate


# In compiled code, ``prefetch(array, flat_index)`` asks the processor to load that entry, and does not wait for it.
prefetch = cast(Callable[[np.ndarray, int | np.integer], None], _prefetch)
