"""Divides a statement between kernels and DuckDB, and runs it.

Start with `dividing.py`, which makes one of the three kinds in `statements.py`. Where DuckDB
finishes our rows, `last_steps.py` writes its SQL. Where it runs the original text,
`sent_tables.py` finds what it needs. `results.py` brings rows to DuckDB or to the caller.
"""
