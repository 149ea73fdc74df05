"""Errors, checks, array types, catalogues and memory limits that every other package may use."""
