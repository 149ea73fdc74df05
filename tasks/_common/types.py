"""Array aliases."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
# Examples in rows. Sparse features stay sparse wherever they can.
Features: TypeAlias = Floats | csr_array
