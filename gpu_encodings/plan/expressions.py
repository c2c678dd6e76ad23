"""Expressions as users write them: trees that know nothing yet of columns' types."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any, NoReturn, Self, TypeAlias, TypeVar

from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.plan import window_functions
from gpu_encodings.plan.literals import Literal, literal, literal_set
from gpu_encodings.plan.scalar_functions import INFALLIBLE, ScalarFunctions
from gpu_encodings.plan.window_functions import WindowFunctions
from gpu_encodings.plan.windows import PICKS, WINDOWED

MAX_DEPTH = 512
MAX_SIZE = 4096
AGGREGATES = frozenset(
    {"sum", "min", "max", "mean", "count", "len", "n_unique", "std", "var", "any", "all"}
    | {"cov", "corr", *PICKS}
    | {"placed_std", "placed_cov", "placed_corr"}  # See `rewrites/variance.py`.
    | {"framed_var", "framed_std"}  # See `execution/windows/extents.py`.
    | {"state"}  # A shard's part of one of those.
)
_INFIX = frozenset(
    {"+", "-", "*", "/", "//", "%", "**", "==", "!=", "<", "<=", ">", ">=", "&", "|"}
)
_PREFIX = {"negate": "-", "~": "~"}

_ORDERED = PICKS | WINDOWED
_NO_NAMES: frozenset[str] = frozenset()
T = TypeVar("T")


def _binary(name: str) -> Any:
    return lambda self, other: self._apply(name, self, other)


def _reflected(name: str) -> Any:
    return lambda self, other: self._apply(name, other, self)


class Operators:
    """The element-wise operations that expressions and arrays share."""

    __slots__ = ()
    # Makes NumPy leave `np.int64(1) + x` to the reflected operator.
    __array_ufunc__ = None

    def _apply(self, name: str, *operands: object) -> Self:
        raise NotImplementedError

    __add__, __radd__ = _binary("+"), _reflected("+")
    __sub__, __rsub__ = _binary("-"), _reflected("-")
    __mul__, __rmul__ = _binary("*"), _reflected("*")
    __truediv__, __rtruediv__ = _binary("/"), _reflected("/")
    __floordiv__, __rfloordiv__ = _binary("//"), _reflected("//")
    __mod__, __rmod__ = _binary("%"), _reflected("%")
    __and__, __rand__ = _binary("&"), _reflected("&")
    __or__, __ror__ = _binary("|"), _reflected("|")
    __eq__, __ne__ = _binary("=="), _binary("!=")
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")

    def __neg__(self) -> Self:
        return self._apply("negate", self)

    def __invert__(self) -> Self:
        return self._apply("~", self)

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError(
            f"an {type(self).__name__} is not one truth value: use & | ~ in place of and, or, not, "
            "with parentheses around comparisons, and between() in place of a < x < b"
        )

    def is_null(self) -> Self:
        return self._apply("is_null", self)

    def is_in(self, values: Iterable[object]) -> Self:
        """SQL's IN: null for a null row, and for one not found if `values` hold a null."""
        if hasattr(values, "group_by"):
            raise InvalidTypeError(
                "is_in takes values, not a table or a query: give it one column, or use a semi join"
            )
        return self._apply("is_in", self, Expr("literal", detail=literal_set(values)))

    def between(self, low: object, high: object) -> Self:
        """Both ends are included."""
        return self._apply("between", self, low, high)


class Expr(Operators, ScalarFunctions, WindowFunctions):
    """A computation over a table's columns. Build one from `col`, `lit` and `len`."""

    __slots__ = (
        "_aggregated",
        "_args",
        "_columns",
        "_depth",
        "_detail",
        "_literals",
        "_on_host",
        "_op",
        "_ordered",
        "_per_row",
        "_shape",
        "_size",
    )

    _depth: int
    _size: int
    # What planning depends on, and apart from it the literals, whose values it does not.
    _shape: tuple[Hashable, ...]
    _literals: tuple[Literal, ...]
    _columns: frozenset[str]  # The names of those that it reads.
    _aggregated: bool
    _per_row: bool  # Whether a column is used outside any aggregate.
    _on_host: bool  # Whether it calls a `HostFunction`.
    _ordered: frozenset[str]  # Its operations that are among `PICKS` or `WINDOWED`.

    def __init__(self, op: str, args: tuple[Expr, ...] = (), detail: Any = None) -> None:
        """Written for speed, since a warm query spends a good part of its time here."""
        self._op, self._args, self._detail = op, args, detail
        self._on_host = op == "host_call"
        if not args:
            is_literal = op == "literal"
            self._depth = self._size = 1
            self._shape = (detail.shape,) if is_literal else (op, 0, detail)
            self._literals = (detail,) if is_literal else ()
            self._columns = frozenset((detail,)) if op == "column" else _NO_NAMES
            self._aggregated, self._per_row = op in AGGREGATES, op in ("column", "position")
            self._ordered = _NO_NAMES
            return
        first = args[0]
        depth, size, shape = first._depth, first._size + 1, (op, len(args), detail, *first._shape)
        literals, columns = first._literals, first._columns
        aggregated, per_row, ordered = first._aggregated, first._per_row, first._ordered
        if first._on_host:
            self._on_host = True
        for arg in args[1:]:
            shape += arg._shape
            literals += arg._literals
            size += arg._size
            if arg._depth > depth:
                depth = arg._depth
            if arg._on_host:
                self._on_host = True
            if arg._ordered:
                ordered |= arg._ordered
            if arg._columns:
                columns |= arg._columns
            aggregated, per_row = aggregated or arg._aggregated, per_row or arg._per_row
        if depth >= MAX_DEPTH or size > MAX_SIZE:
            raise InvalidValueError(
                f"an expression may be {MAX_DEPTH} operations deep and {MAX_SIZE} in all: "
                "use is_in for a long list of values, or compute it in steps"
            )
        if op in AGGREGATES:
            if aggregated:
                raise InvalidValueError(
                    f"{op}({first}) has an aggregate inside an aggregate: add over() to the inner "
                    "one, to put it beside each row"
                )
            aggregated, per_row = True, False
        if op in _ORDERED:
            ordered |= {op}
            if op == "over":
                aggregated, per_row = False, True
        self._ordered = ordered
        self._depth, self._size, self._shape = depth + 1, size, shape
        self._literals, self._columns = literals, columns
        self._aggregated, self._per_row = aggregated, per_row

    def __reduce__(self) -> tuple[Any, ...]:
        """A shape holds logical types, which are compared by identity, so it is made anew."""
        return type(self), (self._op, self._args, self._detail)

    def _apply(self, name: str, *operands: object) -> Self:
        return Expr(name, tuple(map(lit, operands)))  # type: ignore[return-value]

    def _call(self, name: str, *operands: object, detail: Any = None) -> Expr:
        return Expr(name, (self, *map(lit, operands)), detail)

    @staticmethod
    def _operand(name: str, given: object) -> Expr:
        if not isinstance(given, Expr | str):
            raise InvalidTypeError(f"{name} takes an expression or a column's name, not {given!r}")
        return col(given) if isinstance(given, str) else given

    def alias(self, name: str) -> Expr:
        return Expr("alias", (self,), _checked_name(name))

    def sum(self) -> Expr:
        return Expr("sum", (self,))

    def min(self) -> Expr:
        return Expr("min", (self,))

    def max(self) -> Expr:
        return Expr("max", (self,))

    def mean(self) -> Expr:
        return Expr("mean", (self,))

    def count(self) -> Expr:
        """The number of rows that are not null."""
        return Expr("count", (self,))

    def null_count(self) -> Expr:
        nulls: Expr = row_count() - self.count()
        return nulls

    def n_unique(self) -> Expr:
        """The number of distinct values, null not counted."""
        return Expr("n_unique", (self,))

    def std(self) -> Expr:
        """The sample standard deviation: null for fewer than two values."""
        return Expr("std", (self,))

    def var(self) -> Expr:
        """The sample variance: null for fewer than two values."""
        return Expr("var", (self,))

    def any(self) -> Expr:
        return Expr("any", (self,))

    def all(self) -> Expr:
        return Expr("all", (self,))

    def over(
        self,
        *keys: Operands,
        order_by: Operands | None = None,
        descending: bool | Sequence[bool] = False,
    ) -> Expr:
        """Computes its aggregates and window functions within the rows that share these keys.

        Each row gets its own result. Functions see the rows sorted by `order_by`, with nulls last.
        """
        if self._op == "alias":
            inner = self._args[0].over(*keys, order_by=order_by, descending=descending)
            return inner.alias(self._detail)
        if not (self._aggregated or self._ordered):
            raise InvalidValueError(
                f"over follows an aggregate or a window function, such as sum or rank, not {self}"
            )
        partition = _operands("over", keys)
        order = _operands("order_by", () if order_by is None else (order_by,))
        if wrong := [key for key in (*partition, *order) if key._aggregated]:
            raise InvalidValueError(f"a key of over cannot be an aggregate, as {wrong[0]} is")
        detail = window_functions.over(len(partition), len(order), descending)
        return Expr("over", (self, *partition, *order), detail)

    def __repr__(self) -> str:
        return describe(self)


Operands: TypeAlias = Expr | str | Sequence[Expr | str]


def _operands(name: str, given: Iterable[object]) -> list[Expr]:
    lists = (each if isinstance(each, list | tuple) else (each,) for each in given)
    return [Expr._operand(name, item) for items in lists for item in items]


def corr(a: Expr | str, b: Expr | str) -> Expr:
    """Pearson's correlation, over the rows that have both. It is NaN if either never varies."""
    return Expr("corr", (Expr._operand("corr", a), Expr._operand("corr", b)))


def cov(a: Expr | str, b: Expr | str, *, ddof: int = 1) -> Expr:
    """The covariance over the rows that have both: of a sample, or with `ddof=0` a population."""
    if type(ddof) is not int or ddof not in (0, 1):
        raise InvalidValueError(f"ddof must be 0 or 1, not {ddof!r}")
    return Expr("cov", (Expr._operand("cov", a), Expr._operand("cov", b)), ddof)


class When:
    """A condition that awaits its value."""

    def __init__(self, operands: tuple[Expr, ...]) -> None:
        self._operands = operands

    def then(self, value: object) -> Then:
        return Then("when", (*self._operands, lit(value), lit(None)))


class Then(Expr):
    """A conditional that is null where no condition holds, unless `otherwise` follows."""

    __slots__ = ()

    def when(self, condition: object) -> When:
        return When((*self._args[:-1], lit(condition)))

    def otherwise(self, value: object) -> Expr:
        return Expr("when", (*self._args[:-1], lit(value)))


def when(condition: object) -> When:
    """SQL's CASE: `when(c).then(x).when(d).then(y).otherwise(z)`. Only taken branches raise."""
    return When((lit(condition),))


def col(name: str) -> Expr:
    """The column of that name."""
    return _column(name if type(name) is str else _checked_name(name))


@lru_cache(maxsize=4096, typed=True)
def _column(name: str) -> Expr:
    return Expr("column", (), name)


def lit(value: object) -> Expr:
    """A constant. Operators wrap plain values in it themselves."""
    return value if isinstance(value, Expr) else Expr("literal", (), literal(value))


def row_count() -> Expr:
    """The number of rows, null or not."""
    return Expr("len")


def position() -> Expr:
    """A number that rises from row to row, for finding a group's first. It may skip some."""
    return Expr("position")


def _checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise InvalidTypeError(f"a column's name is a string, not a {type(name).__name__}")
    return name


def _parents_first(expr: Expr) -> Iterator[Expr]:
    pending = [expr]
    while pending:
        node = pending.pop()
        yield node
        pending += node._args


def fold(expr: Expr, visit: Callable[[Expr, list[T]], T]) -> T:
    """Visits children first, without recursion, and gives each node its children's results."""
    results: list[T] = []
    for node in reversed(list(_parents_first(expr))):
        split = len(results) - len(node._args)
        results[split:] = [visit(node, results[split:])]
    return results[0]


def rewritten(expr: Expr, rewrite: Callable[[Expr], Expr]) -> Expr:
    """Rewrites each node once its operands have been."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return rewrite(Expr(node._op, tuple(args), node._detail) if args else node)

    return fold(expr, visit)


def column_name(expr: Expr) -> str | None:
    """The column that an expression only repeats, if it does."""
    while expr._op == "alias":
        expr = expr._args[0]
    return expr._detail if expr._op == "column" else None


def renamed(expr: Expr, names: Mapping[str, str]) -> Expr:
    """The same expression over other columns. `names` has every column that it reads."""
    if all(names[name] == name for name in expr._columns):
        return expr
    return rewritten(expr, lambda node: col(names[node._detail]) if node._op == "column" else node)


def can_fail(expr: Expr) -> bool:
    """Whether some row may make it raise, so that it must not meet rows that were to be dropped."""
    return any(node._op not in INFALLIBLE for node in _parents_first(expr))


def uses(expr: Expr, *names: str) -> bool:
    """Whether it has one of these operations."""
    return any(node._op in names for node in _parents_first(expr))


def identity(expr: Expr) -> Hashable:
    """Equal for expressions that are written alike, literals included."""
    return *expr._shape, *(each.identity for each in expr._literals)


def all_of(predicates: Iterable[Expr]) -> Expr:
    return reduce(operator.and_, predicates)


def conjuncts(expr: Expr, connective: str = "&") -> Iterator[Expr]:
    """The operands of the `&` operators at the top of an expression, from left to right."""
    pending = [expr]
    while pending:
        node = pending.pop()
        if node._op == connective:
            pending += reversed(node._args)
        else:
            yield node


def describe(expr: Expr, show: Callable[[Literal], str] = str) -> str:
    def visit(node: Expr, args: list[tuple[str, str]]) -> tuple[str, str]:
        """The text on its own, and as an operand."""
        op = node._op
        if op in _INFIX:
            text = f"{args[0][1]} {op} {args[1][1]}"
            return text, f"({text})"
        if op in ("alias", "comparable"):
            return args[0]
        if op in _PREFIX:
            text = _PREFIX[op] + args[0][1]
        elif op in ("column", "literal"):
            text = node._detail if op == "column" else show(node._detail)
        elif op == "over":
            text = f"{args[0][1]} over ({node._detail.describe([alone for alone, _ in args[1:]])})"
        elif op == "quantile" and node._detail == (0.5, "linear", True):
            text = f"median({args[0][0]})"
        elif op == "finished":
            text = node._detail.text
        elif op in ("call", "host_call"):
            text = f"{node._detail.name}({', '.join(alone for alone, _ in args)})"
        else:
            is_usual = node._detail is None or (op == "cov" and node._detail == 1)
            details = [] if is_usual else [str(node._detail)]
            text = f"{op}({', '.join([alone for alone, _ in args] + details)})"
        return text, text

    return fold(expr, visit)[0]


def output_name(expr: Expr) -> str:
    return str(expr._detail) if expr._op in ("alias", "column") else describe(expr)
