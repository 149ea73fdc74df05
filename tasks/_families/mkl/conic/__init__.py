"""Zien and Ong's own formulations, solved through CVXPY."""
