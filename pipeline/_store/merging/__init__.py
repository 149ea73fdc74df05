"""Joining the ledgers of several folders into one. Start at ``merge.py``."""
