"""``robust_ipm``, the tuned solver. docs/robust-solver.md derives it and defines its symbols.

Start reading at ``solver.py``, which chooses the attempts. The main loops are in ``ascent.py`` and ``path.py``.
"""
