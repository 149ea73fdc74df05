"""One fold-solve, and the killable process that it runs in."""
