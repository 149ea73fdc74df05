"""Classifiers with ``fit`` and ``predict``: a user's on the features, and the baseline on the mean kernel."""
