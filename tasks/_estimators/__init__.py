"""The two families as scikit-learn estimators."""
