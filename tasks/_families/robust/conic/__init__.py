"""The robust paper's own formulations, solved through CVXPY."""
