"""DuckDB's databases, which calls share, and its failures as our errors."""

from __future__ import annotations

import os
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from gpu_encodings.core import errors
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.core.process.once import once

# The format of its plans is internal, and may change with any other version.
VERSION = "2.0"
_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
# The others trust statistics, which stand-ins lack, or make choices that our own rewrites make.
_OPTIMISERS = frozenset(
    {"expression_rewriter", "filter_pullup", "filter_pushdown", "outer_join_simplification"}
    | {"cte_filter_pusher", "cte_inlining", "materialized_cte", "join_order"}
    | {"unused_columns", "common_aggregate", "duplicate_groups"}
)
_ERRORS = {
    "OutOfRangeException": errors.ArithmeticOverflowError,
    "OutOfMemoryException": errors.OutOfMemoryError,
    "IOException": errors.FileError,
}


def library() -> Any:
    try:
        import duckdb
    except ImportError as error:
        raise errors.MissingPackageError(
            f"SQL needs duckdb ({error}): install gpu-encodings with the extra [duckdb]"
        ) from error
    if not duckdb.__version__.startswith(f"{VERSION}."):
        raise errors.MissingPackageError(
            f"SQL needs duckdb {VERSION}, not {duckdb.__version__}: install gpu-encodings with "
            "the extra [duckdb]"
        )
    return duckdb


class Databases:
    """One plans and the other runs, since the choice of optimisers is a database's setting."""

    def __init__(self) -> None:
        self.binder = library().connect(config={**_SETTINGS, "threads": 1, "temp_directory": ""})
        known = {name for (name,) in self.binder.sql("FROM duckdb_optimizers()").fetchall()}
        self.binder.execute("SET disabled_optimizers = ?", [",".join(known - _OPTIMISERS)])
        self._folder = os.path.join(tempfile.gettempdir(), f"gpu-encodings-{secrets.token_hex(8)}")
        self._lock, self._running = threading.Lock(), 0
        self._calculator, self._calculating = self.binder.cursor(), threading.Lock()
        self._parsed = lru_cache(256)(self._calculator.extract_statements)

    def row(self, select: str, parameters: Mapping[str, object]) -> tuple[Any, ...]:
        """The one row of a SELECT of constants."""
        with self._calculating:
            (row,) = self._calculator.execute(*self._parsed(select), parameters).fetchall()
        return tuple(row)

    @once
    def _runner(self) -> Any:
        return library().connect(config={**_SETTINGS, "temp_directory": self._folder})

    @contextmanager
    def running(self) -> Iterator[Any]:
        """A connection. The folder that it spills to exists only while queries run."""
        with self._lock:
            connection = self._runner.cursor()
            if not self._running:
                os.mkdir(self._folder, 0o700)
            self._running += 1
        try:
            yield connection
        finally:
            connection.close()
            with self._lock:
                self._running -= 1
                if not self._running:
                    shutil.rmtree(self._folder, ignore_errors=True)


def set_variables(connection: Any, values: Mapping[str, object]) -> None:
    """The names are our own."""
    for name, value in values.items():
        connection.execute(f"SET VARIABLE {name} = ?", [value]).fetchall()


def shared() -> Databases:
    return _databases(os.getpid())


@cache
def _databases(process: int) -> Databases:
    """A forked `process` needs its own."""
    return Databases()


class Functions(NamedTuple):
    volatile: frozenset[str]
    clocks: frozenset[str]  # DuckDB folds these, although they change from query to query.


@cache
def functions() -> Functions:
    with shared().binder.cursor() as connection:
        listed = connection.sql(
            "SELECT DISTINCT function_name, stability, len(parameters), macro_definition "
            "FROM duckdb_functions() WHERE stability <> 'CONSISTENT' OR function_type = 'macro'"
        ).fetchall()
    macros = [(name, set(re.findall(r"\w+", body.lower()))) for name, _, _, body in listed if body]

    def with_macros(names: set[str]) -> frozenset[str]:
        while more := {name for name, words in macros if words & names} - names:
            names |= more
        return frozenset(names)

    volatile = {name for name, stability, _, _ in listed if stability == "VOLATILE"}
    clocks = {name for name, stability, count, _ in listed if stability and not count}
    # `age` of one argument counts from today. The others are keywords.
    clocks |= {"age", "current_time", "current_timestamp", "localtime", "localtimestamp"}
    # Macros call `error` only to refuse their arguments.
    return Functions(with_macros(volatile - {"error"}) | {"error"}, with_macros(clocks))


def is_fatal(error: Exception) -> bool:
    """Whether it leaves a database unusable."""
    duckdb = library()
    return isinstance(error, duckdb.FatalException | duckdb.InternalException)


def is_duckdbs(error: Exception) -> bool:
    """Whether one of our errors only passes on one of DuckDB's."""
    return isinstance(error.__cause__, library().Error)


@contextmanager
def as_our_errors() -> Iterator[None]:
    duckdb = library()
    try:
        yield
    except duckdb.Error as error:
        if is_fatal(error):
            _databases.cache_clear()
        raise _ERRORS.get(type(error).__name__, errors.InvalidValueError)(str(error)) from error
    except RecursionError:
        raise errors.InvalidValueError("the query is nested too deeply: split it up") from None
