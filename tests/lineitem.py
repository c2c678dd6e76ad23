"""TPC-H's tables, lineitem above all, generated once for a checkout."""

import importlib.metadata
import shutil

import pyarrow.parquet as pq
import pytest

from gpu_encodings.cli import tpch
from gpu_encodings.cli.tpch_queries import TABLES
from tests import generated, tpch_verbs

_FOLDER = generated.FOLDER / "tpch"
_FOUND = shutil.which("tpchgen-cli") or any(importlib.metadata.distributions(name="tpchgen-cli"))
needs_generator = pytest.mark.skipif(not _FOUND, reason="needs tpchgen-cli")


def paths(scale_factor, tables=TABLES):
    if not _FOUND:
        pytest.skip("needs tpchgen-cli")
    with generated.alone_with(_FOLDER / f"{scale_factor:g}"):
        return tpch.generate(scale_factor, _FOLDER, tables)


def path(scale_factor, table="lineitem"):
    # Starting the generator takes longer than writing all the tables at a small scale.
    return paths(scale_factor, TABLES if scale_factor <= 0.01 else [table])[table]


def small():
    """Q1's columns of 60,175 rows, in Arrow."""
    return pq.read_table(path(0.01), columns=tpch_verbs.Q1_COLUMNS)
