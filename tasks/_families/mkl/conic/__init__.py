"""The formulations in the slides on Zien and Ong's multiclass MKL, solved through CVXPY. See docs/mkl.md."""
