"""``robust_ipm``, the tuned interior-point solver. docs/robust-solver.md derives it and defines its symbols.

Start reading at ``solver.py``, which chooses the attempts, and ``path.py``, which has the main loop.
"""
