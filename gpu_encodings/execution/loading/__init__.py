"""Turns rows into compressed columns.

Start with `load` in `table_loader.py`. It encodes the partitions that `partitioning.py` cuts, each
with its column's loader from `column_loader.py`. `appending.py` adds rows to columns that are
loaded already, and `reloading.py` loads the rows that a query has computed.
"""
