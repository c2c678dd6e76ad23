"""The benchmarks. `docs/benchmarks.md` says how to run them.

Each `test_*.py` is a section of the results page, and its docstring is that section's text.
`conftest.py` has the fixtures that time a job, `workloads/` the whole workloads, and `report/`
writes the page.
"""
