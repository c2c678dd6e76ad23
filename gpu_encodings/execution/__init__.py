"""Runs plans and loads on a back end.

Start with `plan_runner.py`, which runs a plan's pipelines in order. `stage_runner.py` runs one of
their passes, and `passes/` splits a step that does not fit on the device. `loading/` compresses
rows as they arrive.
"""
