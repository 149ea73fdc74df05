"""Reading files: a reader for each format, and what the readers share."""
