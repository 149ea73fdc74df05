"""What earlier releases left in users' files, and so may never change: import paths, keys and the order of columns."""
