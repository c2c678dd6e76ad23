"""SQL, through DuckDB's optimised plan.

The folders are the stages of a statement. Start with `running/dividing.py`, which calls the others.

- `binding/`: DuckDB parses, binds and optimises it, over stand-ins for the tables.
- `reading/`: its plan is read.
- `expressions/` and `steps/`: that plan is translated into ours.
- `running/`: kernels run what they can, and DuckDB the rest.
- `reuse/`: plans are kept for the next statement.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from gpu_encodings.core import errors
from gpu_encodings.engines.duckdb.binding import inputs, parameters
from gpu_encodings.engines.duckdb.binding.databases import as_our_errors, is_duckdbs
from gpu_encodings.engines.duckdb.binding.inputs import Given
from gpu_encodings.engines.duckdb.binding.parameters import Parameters
from gpu_encodings.engines.duckdb.binding.session import borrowed
from gpu_encodings.engines.duckdb.reading.trees import Declined
from gpu_encodings.engines.duckdb.reuse import cache
from gpu_encodings.engines.duckdb.running.dividing import Preparer
from gpu_encodings.engines.duckdb.running.statements import Original, Statement
from gpu_encodings.plan.logical.rewrites.host_calls import calls_host

# DuckDB may not meet these: its HUGEINT is wider, it may skip the row that is at fault, and it has
# none of our planner's limits.
_FAULTS = (
    errors.ArithmeticOverflowError,
    errors.DivisionByZeroError,
    errors.InvalidValueError,
    errors.InvalidTypeError,
)

T = TypeVar("T")


def sql(
    query: str, tables: Given, strict: bool = False, params: parameters.Given = None
) -> pa.Table:
    """Runs one SELECT in DuckDB's dialect, and gives DuckDB's answer, names and types.

    A table may be a query, a path, or anything that `table` takes. `params` is a list for `?`, or a
    dict for `$name`. With `strict`, it is an error if DuckDB would filter, join, aggregate, sort
    or window any rows.
    """
    values = parameters.named(params)
    return _attempted(query, values, tables, strict, lambda statement: statement.run())


def explain(query: str, tables: Given, params: parameters.Given = None) -> str:
    """The plan that runs here, what is left to DuckDB, and why. Joins' build sides are run."""
    values = parameters.named(params)
    return _attempted(query, values, tables, False, lambda each: "\n".join(each.lines()))


def _attempted(
    query: str, values: Parameters, tables: Given, strict: bool, use: Callable[[Statement], T]
) -> T:
    """Where kernels fail on a row, DuckDB is left all of the query."""
    known = cache.kept(query, values, tables)
    if not known:
        tables = inputs.opened(query, tables)
    prepared = known[0] if known else cache.prepared(query, values, tables, known)
    while True:
        statement, special, is_from_template = prepared
        if strict and (reason := statement.refusal):
            raise errors.UnsupportedError(f"strict: DuckDB would run part of it: {reason}")
        try:
            answer = use(statement)
        except errors.UnreadableError:
            raise  # DuckDB would be sent the same rows, and more.
        except errors.OutOfMemoryError as error:
            # DuckDB needs no table of a function's distinct values.
            if isinstance(statement, Original) or not calls_host(statement.result.query._plan):
                raise
            return _left_to_duckdb(query, values, tables, strict, use, error)
        except (Declined, *_FAULTS) as error:
            # With its literals in sight, DuckDB may find a plan that does not meet the fault.
            if not (is_from_template or cache.has_changed(special, tables)):
                return _left_to_duckdb(query, values, tables, strict, use, error)
        else:
            if not (special and cache.has_changed(special, tables)):
                return answer
        if cache.has_changed(special, tables):
            # The files hold a value to which DuckDB gives a meaning of its own.
            cache.forget()
        prepared = cache.planned(query, values, tables, cache.kept(query, values, tables))


def _left_to_duckdb(
    query: str,
    values: Parameters,
    tables: Given,
    strict: bool,
    use: Callable[[Statement], T],
    error: Exception,
) -> T:
    if isinstance(error, Declined):
        if strict:
            raise errors.UnsupportedError(f"strict: DuckDB would run it: {error}") from error
    elif strict or is_duckdbs(error):
        raise error
    reason = str(error) if isinstance(error, Declined) else f"here {error}"
    scans = inputs.scans(tables)
    with as_our_errors(), borrowed(scans) as session:
        statement = Preparer(session, query, scans, values).unfiltered(reason)
    answer = use(statement)
    warnings.warn(f"DuckDB ran the whole query, because {reason}", RuntimeWarning, stacklevel=4)
    return answer
