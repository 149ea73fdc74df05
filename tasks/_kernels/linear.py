"""A model on linear kernels, written as weights on the features."""

import numpy as np

from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._common.types import Floats
from marginbench.tasks._kernels.gram import Gram
from marginbench.tasks._kernels.member import Member
from marginbench.tasks._kernels.raw import Polynomial

# A feature's mean counts as 0 below this share of its largest value. Standardising leaves far less, through rounding.
_ZERO_MEAN = 1e-10


class NotLinearError(MarginbenchError):
    """A kernel's values are not a linear function of the new example's features."""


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
        train = kernel.train - kernel.train.mean(axis=0) if kernel.spec.center else kernel.train
        total[:, kernel.features] += factor * own_coef.T @ train
    return total


def _linear_kernel(member: Member) -> Polynomial:
    """The member's raw kernel, if the member is still linear after its centring and normalisation."""
    spec, raw = member.spec, member.raw
    if spec.type != "linear":
        raise NotLinearError(f"every kernel must be of type 'linear', and {spec.name!r} is of type {spec.type!r}")
    assert isinstance(raw, Polynomial)
    if member.cosine:
        raise NotLinearError(f"kernel {spec.name!r} has cosine normalisation, which is not linear in the features")
    if spec.center and (np.abs(raw.train.mean(axis=0)) > _ZERO_MEAN * np.abs(raw.train).max(axis=0)).any():
        raise NotLinearError(
            f"kernel {spec.name!r} subtracts the features' mean, which adds a constant to the scores that is not in "
            "intercept_; centre the features first, as StandardScaler does"
        )
    return raw
