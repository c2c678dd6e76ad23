"""The protocols through which other libraries take our columns, and give us theirs.

Start with `host.py`, which exports rows in host memory. `pandas_frames.py` and `polars_frames.py`
make frames of those. `device_export.py`, `device_stream.py` and `device_import.py` are Arrow's C
Device interface. `tensors.py` is DLPack and `__cuda_array_interface__`, through which `matrices.py`
shares whole tables. `encoded_arrow.py` exports columns without decoding them.
"""
