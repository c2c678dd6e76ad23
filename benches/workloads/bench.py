"""One workload's tables in each engine, and what the peers made of its queries."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import gpu_encodings as ge
from benches.answers import Tolerance
from benches.workloads.workload import DUCKDB, POLARS

# A peer's call that takes longer is not repeated, since warming up is little of its time.
SLOW_MS = 500
# Polars rounds a product or a quotient of decimals to fewer places than DuckDB does.
POLARS_TOLERANCE = Tolerance(relative=1e-5, absolute=0.01)


def best_of_two(call):
    """Its result, and its time in ms."""
    times = []
    for _ in range(2):
        result = None  # The last one may have gigabytes.
        start = time.perf_counter()
        result = call()
        times.append((time.perf_counter() - start) * 1e3)
        if times[0] > SLOW_MS:
            break
    return result, min(times)


class Bench:
    """Tables are loaded when they are first asked for, and only those that `queries` read.

    Where a method takes `from_files`, that chooses the Parquet files over a peer's own memory.
    """

    def __init__(self, workload, queries, folder):
        self.workload, self.folder, files = workload, folder, workload.files()
        self._words = set().union(*map(workload.words, queries))
        self.files = {name: path for name, path in files.items() if name in self._words}
        self._expected = {}
        self._polars_runs = {}

    @cached_property
    def tables(self):
        with ThreadPoolExecutor(4) as pool:
            return dict(zip(self.files, pool.map(ge.read, self.files.values()), strict=True))

    def _columns(self, table):
        """A peer is spared the memory of those that no query reads."""
        names = ds.dataset(self.files[table]).schema.names
        named = [name for name in names if self.workload.has_star or name.lower() in self._words]
        return named or names

    def _pattern(self, table):
        path = self.files[table]
        return str(path / "*.parquet" if path.is_dir() else path)

    def _connect(self, name):
        config = {"temp_directory": str(self.folder / name), "max_temp_directory_size": "16GB"}
        return pytest.importorskip("duckdb").connect(config=config)

    @cached_property
    def duckdb_views(self):
        connection = self._connect("views")
        for table in self.files:
            connection.read_parquet(self._pattern(table)).create_view(table)
        return connection

    @cached_property
    def duckdb_tables(self):
        connection, categories = self._connect("tables"), self.workload.categories()
        sources = {table: connection.read_parquet(self._pattern(table)) for table in self.files}
        # Columns of one name share a type, so that a join compares their codes.
        for name in {name for table in sources for name in categories.get(table, ())}:
            files = [self._pattern(table) for table in sources if name in categories.get(table, ())]
            connection.read_parquet(files, union_by_name=True).create_view("labels")
            labels = f"select distinct {name} from labels order by all"
            connection.execute(f"create type {name}_enum as enum ({labels})").fetchall()
        for table, rows in sources.items():
            coded = {name: f"{name}::{name}_enum as {name}" for name in categories.get(table, ())}
            rows.select(", ".join(coded.get(n, n) for n in self._columns(table))).create(table)
        return connection

    @cached_property
    def frames(self):
        """Polars' own. They are the largest of the copies, and take only seconds to read."""
        pl, frames = pytest.importorskip("polars"), {}
        for table in self.files:
            coded = dict.fromkeys(self.workload.categories().get(table, ()), pl.Categorical)
            rows = pl.scan_parquet(self._pattern(table)).select(self._columns(table))
            frames[table] = rows.cast(coded).collect().lazy()
        return frames

    def _any_duckdb(self):
        return self.duckdb_tables if "duckdb_tables" in vars(self) else self.duckdb_views

    def expected(self, query):
        """DuckDB's answer. It is worked out here only if no timing has left it."""
        if query not in self._expected:
            result = self.workload.duckdb(query, self._any_duckdb())
            self._expected[query] = self.workload.duckdb_answer(result)
        return self._expected[query]

    def check(self, query, answer):
        self.workload.check(query, answer, self.expected(query), self._any_duckdb())

    def peers_ms(self, query, from_files):
        timers = {DUCKDB: self._duckdb_ms, POLARS: self._polars_ms}
        return {peer: timers[peer](query, from_files) for peer in self.workload.peers}

    def _duckdb_ms(self, query, from_files):
        connection = self.duckdb_views if from_files else self.duckdb_tables
        result, ms = best_of_two(lambda: self.workload.duckdb(query, connection))
        self._expected[query] = self.workload.duckdb_answer(result)
        return ms

    def polars_run(self, query, from_files):
        """The answer of Polars' own engine, and its time in ms."""
        pl = pytest.importorskip("polars")
        if (query, from_files) not in self._polars_runs:
            names = self.workload.named(query, self.files)
            own = {} if from_files else self.frames

            def frame(name):
                return pl.scan_parquet(self._pattern(name)) if from_files else own[name]

            def call():
                return self.workload.polars(query, {name: frame(name) for name in names}).collect()

            result, ms = best_of_two(call)
            self._polars_runs[query, from_files] = self.workload.polars_answer(result), ms
        return self._polars_runs[query, from_files]

    def _polars_ms(self, query, from_files):
        """None if Polars cannot run the query, or gives another answer than DuckDB."""
        pl, expected = pytest.importorskip("polars"), self.expected(query)
        try:
            answer, ms = self.polars_run(query, from_files)
            answer, expected = (_as_floats(each, expected.schema) for each in (answer, expected))
            self.workload.check(query, answer, expected, self._any_duckdb(), POLARS_TOLERANCE)
        except (Exception, pl.exceptions.PanicException) as error:
            warnings.warn(f"Polars is not counted: {error!r:.300}", stacklevel=1)
            return None
        return ms


def _as_floats(table, schema):
    """With the names and types of DuckDB's schema, which Polars' are not, but for its decimals."""
    types = (pa.float64() if pa.types.is_decimal(kind) else kind for kind in schema.types)
    columns = zip(table.columns, types, strict=True)
    return pa.table([column.cast(kind) for column, kind in columns], schema.names)
