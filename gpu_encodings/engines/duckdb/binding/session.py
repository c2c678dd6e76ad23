"""Has DuckDB check, bind and optimise statements, on connections that are kept between calls."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpu_encodings.core import errors
from gpu_encodings.core.process.contexts import contextmanager
from gpu_encodings.engines.duckdb.binding import databases, text_shapes
from gpu_encodings.engines.duckdb.binding.databases import Databases
from gpu_encodings.engines.duckdb.binding.facts import Facts, read_facts
from gpu_encodings.engines.duckdb.binding.parameters import Parameters, as_variables
from gpu_encodings.engines.duckdb.binding.stand_ins import StandIn
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree
from gpu_encodings.plan.logical.nodes import Scan

MAX_IDLE = 16
MAX_HEADINGS = 256
# DuckDB writes NaN as C does. This cannot match inside a JSON string, where quotes are escaped.
_NAN = re.compile(r'"value":-?NAN', re.IGNORECASE)


class Heading(NamedTuple):
    names: list[str]
    types: list[str]


class Session:
    """A connection that knows a set of tables by their stand-ins. One call uses it at a time."""

    def __init__(self, tables: Mapping[str, Scan], owner: Databases) -> None:
        self.databases, self._binder = owner, owner.binder.cursor()
        self._binder.execute("SET delim_join_as_cte = false").fetchall()
        self.stand_ins = {name: StandIn(name, each, self._binder) for name, each in tables.items()}
        self._marked = {each.marker: each for each in self.stand_ins.values()}
        self._statements: dict[str, Any] = {}
        self._known: dict[str, tuple[Facts, Heading]] = {}

    def serves(self, tables: Mapping[str, Scan]) -> bool:
        return tables.keys() == self.stand_ins.keys() and all(
            self.stand_ins[name].serves(table) for name, table in tables.items()
        )

    def stand_in(self, get: Tree) -> StandIn | None:
        """That of the table which a scan reads, if it is one of ours."""
        if trees.function_name(get) != "repeat_row" or not get.get("parameters"):
            return None
        return self._marked.get(str(get["parameters"][-1].get("value")))

    def checked(
        self, query: str, parameters: Parameters, tables: Mapping[str, Scan]
    ) -> tuple[Session, Facts, Heading]:
        """The session to plan it in, and more. An invalid statement raises DuckDB's error."""
        shape = text_shapes.shape(query)
        if shape in self._known and not parameters:
            facts, heading = self._known[shape]
            self._show(facts)
            return self, facts, heading
        facts = self._facts(query)
        session = Session(tables, Databases()) if facts.may_leave_state else self
        session._show(facts)
        heading = session._bind(query, parameters, facts)
        if facts.is_timeless and not parameters:
            if len(self._known) >= MAX_HEADINGS:
                self._known.clear()
            self._known[shape] = facts, heading
        return session, facts, heading

    def _show(self, facts: Facts) -> None:
        for name, stand_in in self.stand_ins.items():
            if facts.may_name(name):
                stand_in.show(self._binder, facts.words)

    def _bind(self, query: str, parameters: Parameters, facts: Facts) -> Heading:
        try:
            return self._heading(query, parameters)
        except databases.library().Error:
            # Its message suggests names, for which it must know them all.
            self._show(facts._replace(words=None))
            return self._heading(query, parameters)

    def heading(self, query: str, parameters: Parameters) -> Heading:
        """Of a SELECT that names no other columns than the one that was last checked."""
        with databases.as_our_errors():
            return self._heading(query, parameters)

    def _heading(self, query: str, parameters: Parameters) -> Heading:
        if not parameters:
            relation = self._binder.sql(query)
            return Heading(relation.columns, list(map(str, relation.types)))
        # A relation with parameters would be run at once.
        columns = self._binder.execute(f"DESCRIBE {query}", parameters).fetchall()
        return Heading([each[0] for each in columns], [each[1] for each in columns])

    def plan(self, query: str, parameters: Parameters, optimize: bool = True) -> Tree:
        """The given parameters are constants in it."""
        text, variables = query, dict[str, object]()
        if parameters:
            parsed = self._call("json_serialize_sql(?)", query)
            text, variables = as_variables(query, parsed, parameters)
        try:
            databases.set_variables(self._binder, variables)
            call = f"json_serialize_plan(?, optimize := {optimize}, skip_null := true)"
            serialized = self._call(call, text)
        finally:
            for name in variables:
                self._binder.execute(f"RESET VARIABLE {name}").fetchall()
        if not serialized:
            raise Declined("DuckDB cannot show a constant of it, such as a BIT")
        planned = json.loads(_NAN.sub('"value":NaN', serialized))
        if planned["error"]:
            self.heading(query, parameters)  # A new literal may be invalid.
            raise Declined(f"DuckDB cannot show its plan: {planned['error_message']}")
        plan: Tree = planned["plans"][0]
        return plan

    def _facts(self, query: str) -> Facts:
        serialized = self._call("json_serialize_sql(?)", query)
        parsed = json.loads(serialized)
        if parsed["error"]:
            # Merely splitting a PRAGMA into statements may run it.
            Databases().binder.extract_statements(query)
            raise errors.InvalidValueError(
                f"only SELECT statements are run (DuckDB: {parsed['error_message']})"
            )
        if len(parsed["statements"]) != 1:
            raise errors.InvalidValueError(
                f"a query is one SELECT statement, not {len(parsed['statements'])}"
            )
        return read_facts(serialized, parsed)

    def _call(self, function: str, argument: str) -> str:
        if function not in self._statements:
            (self._statements[function],) = self._binder.extract_statements(f"SELECT {function}")
        text: str = self._binder.execute(self._statements[function], [argument]).fetchall()[0][0]
        return text


_idle: list[Session] = []
_lock = threading.Lock()


@contextmanager
def borrowed(tables: Mapping[str, Scan]) -> Iterator[Session]:
    owner = databases.shared()
    with _lock:
        usable = (each for each in reversed(_idle) if each.databases is owner)
        session = next((each for each in usable if each.serves(tables)), None)
        if session:
            _idle.remove(session)
    session = session or Session(tables, owner)
    try:
        yield session
    except KeyboardInterrupt:
        session = None
        raise
    finally:
        if session:
            with _lock:
                _idle.append(session)
                del _idle[:-MAX_IDLE]
