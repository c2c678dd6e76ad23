"""Has DuckDB parse, bind and optimise a statement, without showing it any row.

Start with `session.py`. It plans over a view from `stand_ins.py` for each of the tables that
`inputs.py` opens, in one of the `databases.py` that calls share. `facts.py` says whether a plan
may be kept. `named_columns.py` and `text_shapes.py` only spare DuckDB work: on wide tables, and on
texts that it has seen.
"""
