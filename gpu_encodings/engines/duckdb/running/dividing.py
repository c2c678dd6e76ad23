"""Divides a statement between kernels and DuckDB."""

from __future__ import annotations

from collections.abc import Mapping

from gpu_encodings.core.errors import Error
from gpu_encodings.engines.duckdb.binding.parameters import NONE, Parameters
from gpu_encodings.engines.duckdb.binding.session import Session
from gpu_encodings.engines.duckdb.expressions.terms import Late
from gpu_encodings.engines.duckdb.reading import trees
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree, Unfolded
from gpu_encodings.engines.duckdb.running import sent_tables
from gpu_encodings.engines.duckdb.running.last_steps import Remainder
from gpu_encodings.engines.duckdb.running.results import Result, is_final
from gpu_encodings.engines.duckdb.running.statements import (
    Finished,
    Original,
    Sent,
    Statement,
    Whole,
)
from gpu_encodings.engines.duckdb.steps import planner
from gpu_encodings.engines.duckdb.steps.planner import Planner
from gpu_encodings.engines.duckdb.steps.rows import Rows
from gpu_encodings.plan.logical.nodes import Scan
from gpu_encodings.plan.logical.rewrites.sharing import is_one_pass

# These neither filter, join, aggregate, sort nor window any rows, so `strict` lets DuckDB run them.
_HARMLESS = frozenset(
    {"PROJECTION", "UNNEST", "LIMIT", "UNION", "GET", "DUMMY_SCAN", "EMPTY_RESULT"}
    | {"EXPRESSION_GET", "CHUNK_GET", "MATERIALIZED_CTE", "CTE_REF"}
)


class Preparer:
    def __init__(
        self,
        session: Session,
        query: str,
        tables: Mapping[str, Scan],
        parameters: Parameters = NONE,
    ) -> None:
        self.session, self.facts, self.heading = session.checked(query, parameters, tables)
        self.query, self.parameters, self._tables = query, parameters, tables
        self._private = self.session.databases if self.facts.may_leave_state else None

    def plan(self) -> Tree:
        return self.session.plan(self.query, self.parameters)

    def statement(self) -> Statement:
        try:
            plan = self.plan()
        except Declined as declined:
            return self._unplanned(str(declined))
        except RecursionError:
            return self._unplanned("it is nested too deeply")
        try:
            return self.divided(plan)
        except (Declined, Error) as declined:
            # DuckDB will read the clock again, so the constants of this plan must drop no row.
            return self._original(plan, str(declined), filters=self.facts.is_timeless)
        except Unfolded:
            return self._original(plan, "a constant in it may be an error", filters=False)
        except RecursionError:
            return self._original(plan, "it is nested too deeply", filters=False)
        except (LookupError, TypeError, ValueError) as error:
            # The plan's format is DuckDB's own, and it has bound the query, so it can run it.
            reason = f"its plan is not understood here ({type(error).__name__}: {error})"
            return self._original(plan, reason, filters=False)

    def unfiltered(self, reason: str) -> Original:
        """DuckDB is given every row, since kernels have failed on one."""
        try:
            return self._original(self.plan(), reason, filters=False)
        except (Declined, RecursionError):
            return self._unplanned(reason)

    def _unplanned(self, reason: str) -> Original:
        sent = {
            name: sent_tables.everything(stand_in, self._tables[name])
            if self.facts.may_name(name)
            else Sent(stand_in, (), None)
            for name, stand_in in self.session.stand_ins.items()
        }
        return Original(self.query, self.parameters, sent, reason, reason, self._private)

    def divided(self, plan: Tree) -> Whole | Finished:
        """DuckDB may take over only where each operator above has one input."""
        translator = Planner(self.session, self._tables, self.facts.may_leave_state)
        steps = []
        while planner.is_step(plan := translator.body(plan)):
            steps.append(plan)
            (plan,) = plan["children"]
        rows, reason = translator.rows(plan), ""
        while steps and not reason:
            try:
                rows = translator.above(steps[-1], rows)
                steps.pop()
            except (Declined, Error) as declined:
                reason = str(declined)
        if not steps and all(map(is_final, rows.columns)):
            return Whole(Result(rows.node, rows.columns, translator.names, self.heading.names))

        is_harmless = {trees.kind(step) for step in steps} <= _HARMLESS
        if not is_harmless and is_one_pass(rows.node):
            raise Declined(reason)  # Its own text does as well, and is surer.
        try:
            remainder = Remainder(rows.columns, steps[::-1])
        except Declined as declined:
            raise Declined(reason or str(declined)) from None
        result = Result(rows.node, [*remainder.sent.values()], translator.names, [*remainder.sent])
        reason = reason or _late_reason(rows)
        refusal = None if is_harmless else reason
        variables = {name: text for text, name in remainder.variables.items()}
        return Finished(
            result, remainder.text, variables, self.heading, reason, refusal, self._private
        )

    def _original(self, plan: Tree, reason: str, filters: bool) -> Original:
        uses, sent = list(sent_tables.uses(plan)), {}
        # Any other source may be DuckDB's catalogue, which lists the tables that are not named.
        reads_others = not all(self.session.stand_in(use.get) for use in uses)
        for name, stand_in in self.session.stand_ins.items():
            own = [use for use in uses if self.session.stand_in(use.get) is stand_in]
            if reads_others or self.facts.may_name(name):
                sent[name] = sent_tables.needed(stand_in, self._tables[name], own, filters)
        is_harmless = set(map(trees.kind, trees.operators(plan))) <= _HARMLESS
        return Original(
            self.query,
            self.parameters,
            sent,
            reason,
            None if is_harmless else reason,
            self._private,
        )


def _late_reason(rows: Rows) -> str:
    column = next(each for each in rows.columns if not is_final(each))
    return (
        column.reason if isinstance(column, Late) else f"it has its own form of {column.type.name}"
    )
