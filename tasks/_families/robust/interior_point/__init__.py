"""The interior-point method, for the problems on which coordinate ascent is slow. Start reading at ``path.py``."""
