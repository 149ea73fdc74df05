"""From a command line to a checked grid of fold-solves."""
