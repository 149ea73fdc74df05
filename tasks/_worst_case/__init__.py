"""Worst-case accuracy: attacks that bound it from above, and proofs that bound it from below.

``bracket.py`` is the way in for a sweep, and ``radius.py`` for an estimator. ``docs/worst-case.md`` derives the bound.
"""
