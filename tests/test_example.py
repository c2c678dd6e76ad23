"""The worked example, beside the same text run by Polars."""

import re
import runpy
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from gpu_encodings.backends import devices
from tests.targets import HOST

EXAMPLE = Path(__file__).parent.parent / "examples" / "flights.py"


def in_polars():
    """It differs only in its imports, and in the lines that save our own format."""
    text = re.sub(r"(?m)^(.*gpu_encodings.*|.*flights\.arrow.*)$", "", EXAMPLE.read_text("utf-8"))
    text = text.replace("ge.table(", "pl.from_pandas(").replace("ge.", "pl.")
    names = {"pl": pl, "col": pl.col}
    exec(text.partition("chart = ")[0], names)
    return names


def test_the_example_gives_the_answers_of_polars(device, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(devices, "_default", lambda: devices.resolve(device))
    if device == HOST:
        # Fibers would take long over all the flights.
        read_csv = pd.read_csv
        monkeypatch.setattr(
            pd, "read_csv", lambda path: read_csv(path)[:: 12 if path.suffix == ".zip" else 1]
        )
    ours = runpy.run_path(str(EXAMPLE))
    assert re.search(rf"Query: \d rows on {device}>(.*\n)+EWR +ExpressJet", capsys.readouterr().out)
    theirs = in_polars()
    assert_frame_equal(ours["monthly"].to_polars(), theirs["monthly"], check_dtypes=False)
    assert_frame_equal(pl.read_parquet("worst.parquet"), theirs["worst"], check_dtypes=False)
    assert (tmp_path / "delays.png").read_bytes().startswith(b"\x89PNG")
