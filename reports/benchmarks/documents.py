"""Synthetic sparse rows for the benchmarks."""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize


def documents(
    rows: int, words: int = 20_000, length: int = 100, topics: int = 4
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Words follow Zipf's law, and a tenth of a document's come from its topic's own order of them."""
    random, labels = np.random.default_rng(0), np.arange(rows) % topics
    ranks = (words ** random.random((rows, length))).astype(int) - 1
    orders = np.array([random.permutation(words) for _ in range(topics)])
    columns = np.where(random.random(ranks.shape) < 0.1, orders[labels[:, None], ranks], words - 1 - ranks)
    counts = sparse.csr_matrix((np.ones(columns.size), (np.repeat(np.arange(rows), length), columns.ravel())))
    return normalize(counts.sqrt()), labels
