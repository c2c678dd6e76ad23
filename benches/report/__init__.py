"""The results pages and their charts, from the rows that `pytest benches --record` wrote.

`rows.py` is the data and `page.py` the page. `totals.py` adds up whole workloads, which
`workload_tables.py` shows, and `targets.py` says what each row is meant to reach.
"""
