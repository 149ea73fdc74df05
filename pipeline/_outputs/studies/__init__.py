"""Pages that set a shipped experiment's results beside the published ones.

A study is a template in ``templates``, which holds its sentences, and a function in ``document.STUDIES``, which
computes its numbers, tables and plots. ``published`` holds the papers' figures.
"""
