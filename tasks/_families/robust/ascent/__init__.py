"""Dual coordinate ascent, the method that solves nearly every robust problem. Start reading at ``rounds.py``."""
