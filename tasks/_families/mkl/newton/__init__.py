"""``mkl_newton``, the tuned MKL solver. Start reading at ``solver.py``."""
