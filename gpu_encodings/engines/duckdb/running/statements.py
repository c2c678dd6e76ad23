"""A statement that is ready to run, in one of three ways, by how much of it kernels can do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from gpu_encodings.engines.duckdb.binding import databases
from gpu_encodings.engines.duckdb.binding.databases import Databases
from gpu_encodings.engines.duckdb.binding.parameters import Parameters
from gpu_encodings.engines.duckdb.binding.session import Heading
from gpu_encodings.engines.duckdb.binding.stand_ins import StandIn
from gpu_encodings.engines.duckdb.reading.trees import Declined, quoted
from gpu_encodings.engines.duckdb.running.last_steps import INPUT
from gpu_encodings.engines.duckdb.running.results import Result, Stream
from gpu_encodings.plan.logical.rewrites.host_calls import calls_host


@dataclass(frozen=True)
class Whole:
    """Kernels do all of it."""

    result: Result
    refusal: None = None

    def run(self) -> pa.Table:
        return self.result.to_arrow()

    def lines(self) -> Iterator[str]:
        yield self.result.query.explain()
        is_asked = calls_host(self.result.query._plan)
        yield f"DuckDB runs {'only functions of distinct values' if is_asked else 'nothing'}"


@dataclass(frozen=True)
class Finished:
    """DuckDB runs the last operators, or only computes expressions of the final rows."""

    result: Result
    text: str
    variables: Mapping[str, str]  # The strings that `text` reads, by their names there.
    heading: Heading
    reason: str
    refusal: str | None  # Why `strict` refuses it, if it does.
    private: Databases | None

    def run(self) -> pa.Table:
        rows, owner = self.result.rows(), self.private or databases.shared()
        with databases.as_our_errors(), owner.running() as connection:
            connection.register(INPUT, rows)
            databases.set_variables(connection, self.variables)
            duckdb = databases.library()
            try:
                relation = connection.sql(self.text)
                types = list(map(str, relation.types))
            except (
                duckdb.ParserException,
                duckdb.BinderException,
                duckdb.CatalogException,
            ) as error:
                raise Declined(f"it cannot finish our rows ({error})") from error
            if types != self.heading.types:
                raise Declined(f"it would finish our rows as {types}, not {self.heading.types}")
            return relation.to_arrow_table().rename_columns(self.heading.names)

    def lines(self) -> Iterator[str]:
        yield self.result.query.explain()
        work = "runs the rest" if self.refusal else "computes expressions of the final rows"
        strings = "".join(f", where {name} is {text!r}" for name, text in self.variables.items())
        yield f"DuckDB {work}, because {self.reason}: {self.text}{strings}"


class Sent(NamedTuple):
    """The part of a table that DuckDB is given. Its other columns read as null."""

    stand_in: StandIn
    positions: Sequence[int]
    result: Result | None  # None if the statement reads no row of it.

    def view(self, source: str, rows: pa.Table | Stream | None) -> str:
        own = self.stand_in
        if rows is None:
            return own.nulls(0)
        values = [f"NULL::{each}" for each in own.types]
        for at in self.positions:
            values[at] = quoted(own.columns[at])
        items = map("{} AS {}".format, values, map(quoted, own.columns))
        select = f"SELECT {', '.join(items)} FROM {source}"
        if isinstance(rows, Stream):
            # DuckDB takes a stream for one row, and would build its joins' tables of it. This adds
            # no row, but DuckDB expects a fifth of them to pass.
            select += f" UNION ALL {own.nulls(5 * len(rows))} WHERE marker IS NULL"
        return select


@dataclass(frozen=True)
class Original:
    """DuckDB runs the statement's own text, over the rows and columns that it can need."""

    text: str
    parameters: Parameters
    tables: Mapping[str, Sent]
    reason: str
    refusal: str | None
    private: Databases | None

    def run(self) -> pa.Table:
        rows = {name: sent.result and sent.result.rows() for name, sent in self.tables.items()}
        owner = self.private or databases.shared()
        with databases.as_our_errors(), owner.running() as connection:
            for name, sent in self.tables.items():
                source = f"rows_{sent.stand_in.marker}"
                if rows[name] is not None:
                    connection.register(source, rows[name])
                view = sent.view(source, rows[name])
                connection.execute(f"CREATE TEMP VIEW {quoted(name)} AS {view}").fetchall()
            return connection.sql(self.text, params=self.parameters or None).to_arrow_table()

    def lines(self) -> Iterator[str]:
        for name, (stand_in, positions, result) in self.tables.items():
            if result:
                yield result.query.explain()
                columns = ", ".join(stand_in.columns[at] for at in positions)
                yield f"send to DuckDB as {name}: {columns or 'only the number of rows'}"
        yield f"DuckDB runs the query, because {self.reason}"


Statement: TypeAlias = Whole | Finished | Original
