"""An encoding from another package

`examples/trend`, over `--rows` values of 64 bits.
"""

import importlib
from pathlib import Path

import pytest

import gpu_encodings as ge
from benches.conftest import host
from gpu_encodings.encodings import plugins


@pytest.fixture
def trend(monkeypatch):
    """It is kept from being chosen in other benchmarks."""
    monkeypatch.setattr(plugins, "registered", [])
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples" / "trend")
    return importlib.import_module("trend_encoding").Trend


def test_trend_sum(measure, integers, rows, gpu, xp, trend):
    """The nanoseconds of a clock that ticks each 100, read up to 60 microseconds late."""
    times = xp.arange(rows) * 100 + integers(60_000, rows)
    column = ge.array(host(times), trend)
    total = measure(
        "Sum a clock's readings",
        column.sum,
        inputs=[column],
        policy=ge.ReducePolicy,
        peers=lambda: gpu.peers_ms(CuPy=times.sum),
    )
    assert total.as_py() == int(times.sum())
