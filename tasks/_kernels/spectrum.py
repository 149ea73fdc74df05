"""A kernel's eigenvalues, and how many components they call for.

S is the number of components kept, R_a (``r_a``) the share of the kernel's trace that is asked for, and R_t (``r_t``)
the share that they hold.
"""

import numpy as np

from marginbench.tasks._common.types import Floats

# Shares of the trace are trusted to this many decimals. The rest is rounding.
_SHARE_DECIMALS = 12
_SHARE_ROUNDING = 10.0**-_SHARE_DECIMALS


def rounding_level(order: int, largest: float, mean_diagonal: float) -> float:
    """The size up to which an eigenvalue is only rounding: n * eps * lambda_1.

    Centring can shrink lambda_1 but not the entries' errors, so the uncentred mean diagonal is a floor under it.
    """
    return order * float(np.finfo(float).eps) * max(largest, mean_diagonal)


def kept_count(values: Floats, trace: float, r_a: float, count: int | None) -> int:
    """S: ``count``, or else the fewest leading ``values`` that hold the share ``r_a``; at most as many as there are."""
    if count is None and r_a < 1:
        # A share that falls short of r_a only by rounding counts as reaching it.
        count = int(np.searchsorted(np.cumsum(values), (r_a - _SHARE_ROUNDING) * trace)) + 1
    return len(values[:count])


def held_share(values: Floats, trace: float) -> float:
    """R_t: the share of the trace that components with these eigenvalues hold."""
    held = float(values.sum())
    # Rounded, so that all the components hold 1 and not 0.9999999999999997.
    return round(held / max(held, trace), _SHARE_DECIMALS) if len(values) else 1.0


def reaches(share: float, r_a: float) -> bool:
    return share >= r_a - 2 * _SHARE_ROUNDING
