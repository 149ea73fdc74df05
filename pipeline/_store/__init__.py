"""What a sweep keeps on disk: its folder, its ledger and the ledger's columns."""
