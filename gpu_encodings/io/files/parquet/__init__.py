"""Reads Parquet, with pyarrow or with kernels.

Start with `files.py`, which opens a file and reads its row groups with pyarrow. For a GPU,
`chunk_plans.py` decides which columns kernels decode, and `device_reader.py` feeds them.
`statistics.py` says what a footer proves, so that a scan can skip row groups.
"""
