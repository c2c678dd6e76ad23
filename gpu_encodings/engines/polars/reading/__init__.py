"""Reads the plan that Polars has optimised.

Start with `terms.py`, which holds its expressions. `rebuilding.py` makes Polars' own expressions
of those again, for Polars to compute.
"""
