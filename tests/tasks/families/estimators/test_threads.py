"""A fit holds NumPy's own BLAS at one thread, and leaves every pool as it found it."""

from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from marginbench import InputError
from marginbench.tasks._common.blas_threads import numpy_on_one_thread


def threads():
    """By package."""
    pools = threadpool_info()
    return {name: p["num_threads"] for name in ("numpy", "scipy") for p in pools if f"{name}.libs" in p["filepath"]}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2, user_api="blas"):
        if threads() != {"numpy": 2, "scipy": 2}:
            pytest.skip("NumPy and SciPy do not each have a BLAS of their own with threads")
        yield


def test_a_fit_holds_the_limit(make, iris):
    seen = []

    def kernel(X, Y):
        seen.append(threads())
        return X @ Y.T

    make(kernel).fit(*iris)
    assert seen[0] == seen[-1] == {"numpy": 1, "scipy": 2}
    assert threads() == {"numpy": 2, "scipy": 2}


def test_of_fits_that_overlap_the_last_lifts_the_limit():
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(numpy_on_one_thread)
        second.enter_context(numpy_on_one_thread)
        first.close()
        assert threads() == {"numpy": 1, "scipy": 2}
    assert threads() == {"numpy": 2, "scipy": 2}


def test_a_fit_that_fails_lifts_the_limit(make, iris):
    with pytest.raises(InputError):
        make(tol=-1).fit(*iris)
    assert threads() == {"numpy": 2, "scipy": 2}
