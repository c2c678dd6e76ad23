"""Translates the steps of Polars' plan into the nodes of ours.

Start with `planner.py`, which reads each step's options, and `rows.py`, which is what each step
becomes. Each other file translates one kind of step.
"""
