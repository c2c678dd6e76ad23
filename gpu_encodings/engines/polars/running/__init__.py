"""Divides a query between kernels and Polars, and runs it.

Start with `dividing.py`. `cache.py` keeps the plans of the queries that ran here whole, and
`results.py` makes frames of their rows.
"""
