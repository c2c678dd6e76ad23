"""Runs plans whose tables are still in files.

Start with `file_runner.py`. It has `pruning.py` choose the parts of the files that a pipeline can
need, loads those in batches, and has `passes/merging.py` put their results together. It knows the
files only as a `Source`, which `api/scan.py` provides.
"""
