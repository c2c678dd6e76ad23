"""The search for policies that `gpu-encodings tune` runs.

Start with `session.py`, which gives each row of the policy table a `search.py` in turn. A search
takes its candidates from `space.py`, and `rig.py` checks and times them on the jobs in
`workloads.py`. Those are written with `jobs.py`, and run on the columns in `data.py`.
"""
