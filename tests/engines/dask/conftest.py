import importlib.util

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("distributed") else ["test_*.py"]


@pytest.fixture
def small_thresholds(monkeypatch):
    """Lets a few rows take the paths that are meant for many."""
    monkeypatch.setattr("gpu_encodings.engines.dask.joins.BROADCAST_BYTES", 40)
    monkeypatch.setattr("gpu_encodings.engines.dask.joins.MOST_BROADCAST_BYTES", 40)
    monkeypatch.setattr("gpu_encodings.engines.dask.fragments.HOST_ROWS", 6)
    monkeypatch.setattr("gpu_encodings.engines.dask.parcels.FEW_ROWS", 40)
