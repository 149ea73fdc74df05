import os
import signal
import threading

import numpy as np
import pytest

from marginbench.tasks._common import factorisations
from marginbench.tasks._common.factorisations import cholesky_in_place, eigh_in_place


@pytest.fixture(params=[0, 1000], ids=["in a thread", "directly"])
def matrix(request, monkeypatch):
    monkeypatch.setattr(factorisations, "_LEAST_WAITED_ORDER", request.param)
    rows = np.random.default_rng(0).normal(size=(30, 40))
    return rows @ rows.T


def test_eigenpairs_come_from_the_lower_triangle(matrix):
    values, vectors = eigh_in_place(np.asfortranarray(np.tril(matrix)))
    np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix))
    np.testing.assert_allclose(vectors * values @ vectors.T, matrix, atol=1e-10)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_only_a_definite_matrix_has_a_factor(matrix, kind):
    factor = np.asfortranarray(np.tril(matrix), kind)
    assert cholesky_in_place(factor)
    np.testing.assert_allclose(factor, np.linalg.cholesky(matrix), atol=1e-4)
    assert not cholesky_in_place(np.asfortranarray(matrix - 10 * np.eye(30), kind))


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_ctrl_c_is_heard_before_the_factorisation_ends(monkeypatch, request):
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # another test may have left its own
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    ended, main = threading.Event(), threading.get_ident()

    def interrupted(target):
        def run():
            threading.Timer(0.02, signal.pthread_kill, (main, signal.SIGINT)).start()
            target()
            ended.set()

        return threading.Thread(target=run)

    monkeypatch.setattr(factorisations, "Thread", interrupted)
    with pytest.raises(KeyboardInterrupt):
        eigh_in_place(np.asfortranarray(np.random.default_rng(0).normal(size=(2000, 2000))))
    assert not ended.is_set()
    assert ended.wait(60)
