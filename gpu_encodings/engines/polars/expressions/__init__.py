"""Translates Polars' expressions into ours, where ours give the same values.

Start with `translator.py`, which gives the `values.py` that stand for columns. It passes each
function to `arithmetic.py`, `casts.py`, `numbers.py`, `strings.py`, `times.py` or `aggregates.py`,
and one that has no kernel to `host_calls.py`.
"""
