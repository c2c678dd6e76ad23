"""Work that launches each kernel of windows, on rows that start and end within a tile."""

import numpy as np

import gpu_encodings as ge
from gpu_encodings import col


def windows(device):
    row = np.arange(2100)
    columns = {"k": row % 2, "t": row, "x": row % 7 / 2}
    table = ge.table(columns, dict.fromkeys(columns, ge.Plain), device).slice(6)
    spread = col("x").rolling_var_by("t", 3).over("k")
    found = table.select(spread).to_arrow()[0].to_numpy()
    assert np.isnan(found[:2]).all()
    assert np.allclose(found[2:], (columns["x"][8:] - columns["x"][6:-2]) ** 2 / 2)
