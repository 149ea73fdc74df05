"""Running and opening whole sweeps: the Python interface, and the functions that the command line shares with it."""
