"""Publishing a ledger to MLflow."""
