import importlib.util

import pytest

from tests.engines.duckdb import data

collect_ignore_glob = [] if importlib.util.find_spec("duckdb") else ["*test_*.py"]


@pytest.fixture(scope="module")
def both():
    # It imports DuckDB, and this file is loaded without it too.
    reference = importlib.import_module("tests.engines.duckdb.reference")
    return reference.Both({"t": data.mixed(), "o": data.other()})
