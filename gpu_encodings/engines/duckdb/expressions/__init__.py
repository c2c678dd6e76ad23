"""Translates DuckDB's expressions into ours, where ours give the same values.

Start with `translator.py`, which gives the `terms.py` that stand for columns. It passes each
function to `numbers.py`, `strings.py` or `times.py`, and one that has no kernel to
`host_calls.py`. `aggregates.py` serves groups and windows alike.
"""
