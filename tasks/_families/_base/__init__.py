"""What every family builds on: the declarations, the certificate's types, the CVXPY runner and the estimators' base."""
