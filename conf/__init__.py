"""Hydra's defaults and groups, and the catalogues of datasets, kernels and formulations."""
