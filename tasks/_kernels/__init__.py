"""Kernels, their feature-space radii and their leading components."""
