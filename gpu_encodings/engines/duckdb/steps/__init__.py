"""Translates the operators of DuckDB's plan into the nodes of ours.

Start with `planner.py`, which walks the plan, and `rows.py`, which is what each operator becomes.
`conditions.py` makes our joins. Each other file translates one kind of operator, or one part of a
group-by for `grouping.py`.
"""
