"""Reading files: a reader for each format, and what the readers share. Nothing here imports the rest of ``_data``."""
