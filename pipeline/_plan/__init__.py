"""Checked settings expanded to fold-solves."""
