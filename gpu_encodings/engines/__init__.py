"""Query engines. Each is an optional extra, imported when it is first used.

`duckdb/` and `polars/` translate an engine's whole plan into ours. `datafusion.py` takes only its
filters. `dask/` runs our own plans on a cluster.
"""
