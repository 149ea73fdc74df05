"""Running fold-solves on a Dask cluster."""
