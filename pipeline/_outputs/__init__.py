"""Everything that is made from a ledger: console tables, CSV files, the report, study pages and MLflow runs."""
