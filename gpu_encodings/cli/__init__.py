"""The `gpu-encodings` command.

Start with `app.py`, which declares every command's arguments and calls the module of the same
name. `results.py` and `layout.py` format the output, and `failures.py` the errors. `tpch.py` and
`tpch_queries.py` hold the demo's workload, and `tuner/` the search that `tune` runs.
"""
