"""Reads the plan that Polars has optimised.

Start with `plans.py`, which holds its steps, and `terms.py`, which holds their expressions.
`rebuilding.py` makes Polars' own expressions of those again, for Polars to compute.
"""
