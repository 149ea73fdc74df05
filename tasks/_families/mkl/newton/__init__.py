"""``mkl_newton``, the tuned MKL solver. Start reading at ``solver.py``; docs/mkl-solver.md derives it.

There are n examples, K classes and p kernels. Tables have a row for each class, shape (K, n), so that long loops read
memory in order. The modules share these terms:

- *weights*: the kernel weights, the slides' beta. J(beta) is the optimal value of the SVM on their weighted kernel.
- *entry*: one multiplier of alpha. It is its example's *own* entry if its class is the label, else a *wrong-class* one.
- *upper*: the entries' bounds, which are C_i for an own entry and 0 for the others. An example's entries sum to zero.
- *loose*: an entry that is below its bound. An example is *free* if it has at least two loose entries.
- *balanced*: each class's entries sum to zero, without which the dual objective D is no bound.
- *accuracy* and *error*: the wanted and the present relative duality gap of an SVM or of a working set.
- *work*: a count of multiply-adds, or their equivalent. It stands for time, but does not depend on the machine's load.

The comment on a tuned constant says what it is for. Its exact value is empirical, unless the comment derives it.
"""
