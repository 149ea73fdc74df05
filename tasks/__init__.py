"""What a worker runs. Private: import the public names from ``marginbench``."""
