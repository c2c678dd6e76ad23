"""The tables, arrays and functions that users call, which `gpu_encodings` exports.

Start with `tables.py`, and `verbs.py`, whose methods build a query's plan. `arrays.py` has single
columns, whose operations run at once. Rows come in through `read.py` from files, and through
`table_inputs.py` from memory, and `concat.py` appends them. They leave through `exports.py`, and
`display.py` prints them.
"""
