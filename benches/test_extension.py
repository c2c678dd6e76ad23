"""The example of an encoding from another package."""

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


def test_trend_sum(measure, integers, rows, xp, trend):
    """The nanoseconds of a clock that ticks each 100, read up to 60 microseconds late."""
    times = xp.arange(rows) * 100 + integers(60_000, rows)
    column = ge.array(host(times), trend)
    total = measure(
        column.sum,
        inputs=[column],
        moved=lambda _: column.nbytes,
        ceiling="read",
        policy=ge.ReducePolicy,
        peers=lambda: {"CuPy": times.sum},
    )
    assert total.as_py() == int(times.sum())
