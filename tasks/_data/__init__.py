"""Datasets: the shipped ones, the synthetic family, and users' files."""
