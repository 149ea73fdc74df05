"""``robust_ipm``, the tuned interior-point solver. Start reading at ``solver.py``."""
