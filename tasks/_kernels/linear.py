"""Linear kernels by their features, and a model on them as weights on the features."""

import numpy as np

from marginbench.tasks._common import memory
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._data.examples import dense_rows
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._kernels.pairwise import ShiftedRows
from marginbench.tasks._kernels.raw import Polynomial, RawKernel

# A feature's mean counts as 0 below this share of its largest value. Standardising leaves far less, through rounding.
_ZERO_MEAN = 1e-10
# Sparse features with more cells than this, 160 MB as dense ones, are not made dense for a few components.
_MAX_DENSE_CELLS = 2e7


class NotLinearError(MarginbenchError):
    """A kernel's values are not a linear function of the new example's features."""


def explicit_features(gram: Gram, weights: Floats, *, any_size: bool) -> Floats | None:
    """A matrix F with fewer columns than rows for which F F' is the weighted sum of the kernels, if they are linear.

    Unless ``any_size``, it is None for sparse features that would make a large F.
    """
    chosen = np.flatnonzero(weights).tolist()
    members = [gram.members[k] for k in chosen]
    if not all(member.spec.type == "linear" and not member.cosine for member in members):
        return None
    if (width := sum(member.raw.train.shape[1] for member in members)) >= gram.order:
        return None
    is_sparse = not isinstance(members[0].raw.train, np.ndarray)
    if is_sparse and gram.order * width > _MAX_DENSE_CELLS and not any_size:
        return None
    # F, and its decomposition's copy and result.
    memory.require(3 * memory.FLOAT_BYTES * gram.order * width, f"{width:,} dense features of {gram.order:,} examples")
    roots = np.sqrt(weights * gram.scales())[chosen]
    return np.hstack([root * _finished_features(member.raw) for root, member in zip(roots, members, strict=True)])


def _finished_features(kernel: RawKernel) -> Floats:
    points = kernel.train
    train = dense_rows(points.rows) + points.shift if isinstance(points, ShiftedRows) else dense_rows(points)
    return train - train.mean(axis=0) if kernel.spec.center else train


def feature_weights(gram: Gram, weights: Floats, coef: Floats, n_features: int) -> Floats:
    """The W, shape (K, n_features), for which ``X @ W.T`` is ``sum_k weights[k] * K_k(X, train) @ coef``.

    ``coef`` has shape (n, K), or (p, n, K) if each kernel has its own.

    Raises:
        NotLinearError: There is no such W.
    """
    kernels = [_linear_kernel(member) for member in gram.members]
    coefs = np.broadcast_to(coef, (len(kernels), *coef.shape[-2:]))
    total = np.zeros((coef.shape[-1], n_features))
    for kernel, factor, own_coef in zip(kernels, weights * gram.scales(), coefs, strict=True):
        # Centring the coefficients equals centring the features, and leaves sparse ones sparse.
        centred = own_coef - own_coef.mean(axis=0) if kernel.spec.center else own_coef
        total[:, kernel.features] += factor * centred.T @ kernel.train
    return total


def _linear_kernel(member: Member) -> Polynomial:
    """The member's raw kernel, if the member is still linear after its centring and normalisation."""
    spec, raw = member.spec, member.raw
    if spec.type != "linear":
        raise NotLinearError(f"every kernel must be of type 'linear', and {spec.name!r} is of type {spec.type!r}")
    assert isinstance(raw, Polynomial)
    if member.cosine:
        raise NotLinearError(f"kernel {spec.name!r} has cosine normalisation, which is not linear in the features")
    largest = abs(raw.train).max(axis=0)
    if spec.center and (np.abs(raw.train.mean(axis=0)) > _ZERO_MEAN * dense_rows(largest.reshape(1, -1))).any():
        raise NotLinearError(
            f"kernel {spec.name!r} subtracts the features' mean, which adds a constant to the scores that is not in "
            "intercept_; centre the features first, as StandardScaler does"
        )
    return raw
