"""Summaries, exponents and statistics, computed from a sweep's rows."""
