"""What belongs to the process and not to any table.

Each module stands alone. `threads.py` has the pools that all host work runs on, `disk_cache.py`
keeps compiled code between runs, and `forks.py` keeps a forked child away from its parent's GPU.
`once.py` computes an attribute without a lock.
"""
