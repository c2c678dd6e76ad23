"""Reads the plan that DuckDB has bound, which comes as JSON.

Start with `trees.py`. `types.py` and `constants.py` give a tree's types and values in Arrow's
terms, and `rendering.py` writes an expression as SQL again, for DuckDB to compute.
"""
