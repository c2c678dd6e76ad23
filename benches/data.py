"""Inputs that several benchmarks share."""

import pytest

from gpu_encodings.cli.tpch_queries import QUERIES
from tests import tpch_verbs


def runs(integers, rows, mean_run):
    """Runs of geometric length, each of a random 30-bit value."""
    run_of = (integers(mean_run, rows) == 0).cumsum(dtype="int32")
    return integers(1 << 30, int(run_of[-1]) + 1)[run_of]


def last_rows(xp, values):
    """Of each run."""
    return xp.append(xp.flatnonzero(values[1:] != values[:-1]), len(values) - 1)


def duckdb_over(**tables):
    """A connection that has the rows in tables of its own."""
    connection = pytest.importorskip("duckdb").connect()
    for name, table in tables.items():
        connection.from_arrow(table).create(name)
    return connection


def q_columns(name):
    return {"q1": tpch_verbs.Q1_COLUMNS, "q6": tpch_verbs.Q6_COLUMNS}[name]


def q_sql(name):
    return QUERIES[int(name[1:])]
