"""What a workload is, and how each engine runs one of its queries unless the workload differs."""

import re
from typing import NamedTuple

import pytest

import gpu_encodings as ge
from benches.answers import TOLERANCE, assert_same_answer

# The ways of running a workload. Each is a word in its tests' names.
WARM, LOAD, THROUGH_POLARS, PARQUET, FIRST = "warm", "load", "polars", "parquet", "first"
ALL = "all"  # Stands for a query in the one case of a load.
DUCKDB, POLARS = "DuckDB", "Polars"


class Sizes(NamedTuple):
    """The options of these names."""

    rows: int
    scale_factor: float
    copies: int


class Case(NamedTuple):
    """One benchmark, and one row of results."""

    workload: str
    way: str
    query: str

    def __str__(self):
        return "-".join(self)

    @property
    def row(self):
        return f"workload[{self}]"


class Workload:
    """A subclass's docstring is its text on the results page, after a line that is its heading.

    A query is known by its label, such as "Q1". DuckDB and Polars are imported only when they are
    needed, since a first call must pay for its own imports.
    """

    name: str  # In its tests' names, where `-k` looks for it. So none is part of another.
    queries: tuple[str, ...]
    ways = WARM, LOAD, PARQUET, FIRST
    peers = DUCKDB, POLARS  # Those that are timed. DuckDB always gives the expected answers.
    not_in_total = ()  # Queries.
    in_trial = slice(None)  # The queries that a trial on tiny input runs.
    has_star = False  # Whether a query reads columns that it does not name.
    compiling_threads = 16  # Each runs a query, and holds its memory.

    def __init__(self, sizes):
        self.sizes = sizes

    @property
    def title(self):
        raise NotImplementedError

    def files(self):
        """The Parquet file, or the folder of them, of each table. They are generated if need be."""
        raise NotImplementedError

    def sql(self, query):
        raise NotImplementedError

    @classmethod
    def cases(cls):
        for way in cls.ways:
            queries = [ALL] if way == LOAD else cls.queries
            yield from (Case(cls.name, way, query) for query in queries)

    def words(self, query):
        return set(re.findall(r"\w+", self.sql(query).lower()))

    def named(self, query, tables):
        """Those of the tables that the query may read."""
        words = self.words(query)
        return {name: table for name, table in tables.items() if name in words}

    # What is timed.

    def ours(self, query, tables):
        """A table may be a path."""
        return ge.sql(self.sql(query), tables, strict=True)

    def duckdb(self, query, connection):
        return connection.sql(self.sql(query)).to_arrow_table()

    def polars(self, query, frames):
        """Gives a lazy frame, and the caller chooses the engine that collects it."""
        return pytest.importorskip("polars").SQLContext(frames).execute(self.sql(query))

    # What is checked: a result, as an Arrow table.

    def our_answer(self, result):
        return result

    def duckdb_answer(self, result):
        return result

    def polars_answer(self, result):
        return result.to_arrow()

    def check(self, query, found, expected, connection, tolerance=TOLERANCE):
        """`connection` is DuckDB's, and has the tables."""
        assert_same_answer(found, expected, tolerance)

    def categories(self):
        """The text columns, by table, that the peers hold as an `ENUM` or a `Categorical`."""
        return {}
