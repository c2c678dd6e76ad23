"""One of DuckDB's bound functions, as `numbers.py`, `times.py` and `strings.py` are given it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from gpu_encodings.engines.duckdb.reading.constants import constant, type_of
from gpu_encodings.engines.duckdb.reading.trees import Declined, Tree, function_name, is_constant
from gpu_encodings.engines.duckdb.reading.types import SqlType
from gpu_encodings.plan.expressions import Expr


class Call(NamedTuple):
    """It may also be an argument that is no function, whose name is then empty."""

    bound: Tree
    translate: Callable[[Tree], Expr]

    @property
    def name(self) -> str:
        return function_name(self.bound)

    @property
    def type(self) -> SqlType:
        return type_of(self.bound)

    @property
    def args(self) -> list[Call]:
        return [Call(each, self.translate) for each in self.bound.get("children", [])]

    @property
    def kinds(self) -> list[str]:
        """The names of its arguments' types."""
        return [each.type.name for each in self.args]

    @property
    def value(self) -> Expr:
        return self.translate(self.bound)

    @property
    def is_constant(self) -> bool:
        return is_constant(self.bound)

    @property
    def constant(self) -> Any:
        """Declines anything else, and a null."""
        if not self.is_constant or self.bound["value"]["is_null"]:
            raise Declined("a kernel needs a constant for one of the arguments")
        is_interval = self.type.name == "INTERVAL"
        return self.bound["value"]["value"] if is_interval else constant(self.bound)

    @property
    def uncast(self) -> Call:
        """What it is a cast of, or else itself."""
        is_cast = self.bound["type"] == "OPERATOR_CAST"
        return self.args[0] if is_cast and not self.bound["function_data"]["try_cast"] else self

    def decline(self) -> NoReturn:
        kinds = f" of {', '.join(self.kinds)}" if self.args else ""
        raise Declined(f"the function {self.name}{kinds} has no kernel")
