"""Seeded tables, and queries over them that are written both as expressions and as SQL."""

import operator
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings import col, lit
from gpu_encodings.testing import oracle, pools

ZONE = "America/New_York"
TEXTS = ["", "a", "ab", "a_b", "a%", "b\\a", "é", "東京", "aéb", "a long text, with ab in it"]
PATTERNS = ["%", "a%", "%b", "_", "__", "a_b", "%a%b%", "%\\%", "_京", "%é_", "", "%_%_%_"]
# Columns to compute on. Their values are small enough that no generated expression overflows.
OPERANDS = {
    "i": (pa.int16(), range(-300, 300)),
    "j": (pa.uint8(), range(7)),
    "rising": (pa.int32(), range(-50_000, 50_000, 250)),
    "f": (pa.float64(), [0.0, -0.0, 0.5, 1.5, 2.5, -2.25, 1024.0, -7.0, 100.125]),
    "odd": (pa.float32(), [0.0, -0.0, 1.5, -3.0, pools.NAN, pools.INF, -pools.INF]),
    "d": (pa.decimal128(7, 2), range(-20_000, 20_000, 35)),
    "b": (pa.bool_(), [False, True]),
    "s": (pa.string(), [text.encode() for text in TEXTS]),
    "day": (pa.date32(), range(-30_000, 30_000, 37)),
    "moment": (pa.timestamp("us"), range(-(10**15), 2 * 10**15, 10**13 + 123_456_789)),
    "local": (pa.timestamp("us", ZONE), range(10**15, 17 * 10**14, 10**12 + 987_654_321)),
}
COMPARISONS = dict(zip(["=", "<>", "<", "<=", ">", ">="], oracle.COMPARISONS, strict=True))
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
PARTS = {"weekday": "isodow", "ordinal_day": "dayofyear"} | {
    name: name for name in ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
}
SQL_NAMES = {"mean": "avg", "std": "stddev", "var": "variance", "any": "bool_or", "all": "bool_and"}


class Term(NamedTuple):
    expr: object
    sql: str


def _stand_in(kind):
    """A type of DuckDB's that holds the same stored values."""
    if pa.types.is_temporal(kind):
        return pa.int64()
    if pa.types.is_decimal(kind):
        return pa.decimal128(38, kind.scale)
    return pa.float64() if pa.types.is_floating(kind) else kind


def tables(rng, device):
    """A table with the operands and three columns of any type, and its rows for DuckDB."""
    length = rng.choice([0, 1, 33, *[700, 1024, 2049, 2500, 4200, 4200] * 4])
    others = {f"any_{name}": pools.TYPES[name] for name in rng.sample(list(pools.TYPES), 3)}
    ours, theirs, encodings = {}, {}, {}
    for name, (kind, pool) in (OPERANDS | others).items():
        pool = rng.sample(pool, min(len(pool), rng.choice([1, 3, *[20, 1000] * 5])))
        nulls = rng.choice([1, *[0, 0, 0, 0.02, 0.3] * 6])
        runs = rng.choice([(300,), *[(1,), (1, 1, 2, 7, 40)] * 3])
        rows = pools.draw_rows(pool, length, rng.random(), nulls, runs)
        if name == "rising":
            rows = sorted(rng.choices(pool, k=length))
        ours[name] = oracle.arrow(rows, kind)
        theirs[name] = oracle.arrow(rows, _stand_in(kind)) if name in others else ours[name]
        packed = [ge.BitPacked, ge.FrameOfReference] * oracle.is_integer(kind)
        if encoding := rng.choice([None, None, ge.Plain, ge.Dictionary, ge.RunEnd, *packed]):
            encodings[name] = encoding
    ours["id"] = theirs["id"] = pa.array(range(length), pa.int64())
    table, reference = ge.table(pa.table(ours), encodings, device), pa.table(theirs)
    if rng.random() < 0.4:
        start = rng.randint(0, length // 2)
        count = rng.randint(length // 4, length - start)
        return table.slice(start, count), reference.slice(start, count)
    return table, reference


class Queries:
    def __init__(self, rng, table, connection):
        self.rng, self.table, self.connection = rng, table, connection
        self.others = [name for name in table if name.startswith("any_")]

    def query(self):
        """A query, its SQL, and how many leading columns order a result that has no order."""
        rng, query, where = self.rng, self.table, "true"
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            predicate = self._predicate(where)
            query, where = query.filter(predicate.expr), f"{where} AND {predicate.sql}"
        if where != "true" and rng.random() < 0.15:
            query = query.collect()
        shape = rng.choice(["total", *["group", "group", "select", "sort"] * 2])
        if shape in ("group", "total"):
            keys = [self.anything() for _ in range(rng.choice([1, 1, 2, 3]) * (shape == "group"))]
            terms = [*keys, *(self.aggregate() for _ in range(rng.randint(1, 5)))]
            exprs, select = self._named(terms)
            query = query.group_by(*exprs[: len(keys)]) if keys else query
            by = ", ".join(str(i + 1) for i in range(len(keys))) or "()"
            sql = f"SELECT {select} FROM t WHERE {where} GROUP BY {by}"
            return query.agg(*exprs[len(keys) :]), sql, len(keys)
        first = self.window() if rng.random() < 0.3 else self.anything(3)
        exprs, select = self._named([first, self.anything(3)])
        query, order = query.select(*exprs, "id"), ""
        if shape == "sort":
            flags = [rng.random() < 0.5 for _ in range(rng.randint(1, 2))]
            query = query.sort(*["c0", "c1"][: len(flags)], descending=flags)
            order = "".join(f"c{i} {'DESC' * down} NULLS LAST, " for i, down in enumerate(flags))
        sql = f"SELECT {select}, id FROM t WHERE {where} ORDER BY {order} id"
        count = rng.choice([0, 1, *[None, None, 10, 200] * 3])
        return (query, sql, 0) if count is None else (query.head(count), f"{sql} LIMIT {count}", 0)

    def _predicate(self, where):
        """Most random predicates keep nothing, which leaves little to compare."""
        for _ in range(3):
            predicate = self.term("boolean", 2)
            kept = self.connection.sql(f"SELECT count(*) FROM t WHERE {where} AND {predicate.sql}")
            if kept.fetchall()[0][0] > 20:
                break
        return predicate

    def _named(self, terms):
        exprs = [term.expr.alias(f"c{i}") for i, term in enumerate(terms)]
        return exprs, ", ".join(f"{term.sql} AS c{i}" for i, term in enumerate(terms))

    def anything(self, depth=1):
        if self.rng.random() < 0.5:
            name = self.rng.choice([*OPERANDS, *self.others * 3, "id", "rising"])
            return Term(col(name), f'"{name}"')
        families = ["integer", "decimal", "float", "boolean", "text", "date"]
        return self.term(self.rng.choice(families), depth)

    def aggregate(self):
        rng = self.rng
        if rng.random() < 0.15:
            return self._pick()
        name = rng.choice([*oracle.AGGREGATES, "sum", "len", "n_unique", *SQL_NAMES])
        if name == "len":
            return Term(ge.len(), "count(*)")
        if name in ("any", "all"):
            x = self.term("boolean", 1)
        elif name in ("sum", "mean", "std", "var"):
            x = self.term(rng.choice(["integer", "decimal", "float"]), rng.randint(0, 1))
        else:
            x = self.anything()
        call = "count(DISTINCT " if name == "n_unique" else f"{SQL_NAMES.get(name, name)}("
        return Term(getattr(x.expr, name)(), f"{call}{x.sql})")

    def _pick(self):
        x, number = self.anything(), self.term(self.rng.choice(["integer", "float"]), 1)
        pair = self.term("integer", 0)
        return self.rng.choice(
            [
                Term(number.expr.quantile(0.25), f"quantile_cont({number.sql}, 0.25)"),
                Term(x.expr.quantile(0.5, "equiprobable"), f"quantile_disc({x.sql}, 0.5)"),
                Term(x.expr.max_by("id"), f"arg_max_null({x.sql}, id)"),
                Term(ge.cov(number.expr, pair.expr), f"covar_samp({number.sql}, {pair.sql})"),
            ]
        )

    def window(self):
        rng = self.rng
        x, key, by = self.anything(), self.anything(0), self.anything(0)
        number, n = self.term(rng.choice(["integer", "decimal"]), 1), rng.choice([1, 3, 1500])
        whole, is_down = f"PARTITION BY {key.sql}", rng.random() < 0.5
        along = f"{whole} ORDER BY {by.sql} {'DESC' * is_down} NULLS LAST, id"
        rolling = f"{along} ROWS {n - 1} PRECEDING"
        rank = f"rank() OVER ({whole} ORDER BY {x.sql} NULLS LAST)"
        expr, sql = rng.choice(
            [
                (x.expr.shift(n), f"lag({x.sql}, {n}) OVER ({along})"),
                (x.expr.forward_fill(), f"last_value({x.sql} IGNORE NULLS) OVER ({along})"),
                (x.expr.rank("min"), f"CASE WHEN {x.sql} IS NOT NULL THEN {rank} END"),
                (x.expr.count(), f"count({x.sql}) OVER ({whole})"),
                (x.expr.rolling_max(n, min_samples=1), f"max({x.sql}) OVER ({rolling})"),
                (number.expr.rolling_sum(n, min_samples=1), f"sum({number.sql}) OVER ({rolling})"),
            ]
        )
        return Term(expr.over(key.expr, order_by=by.expr, descending=is_down), sql)

    def term(self, family, depth):
        rng = self.rng
        if depth == 0:
            return self._column(family)
        if rng.random() < 0.75:
            expr, sql = getattr(self, f"_{family}")(depth - 1)
            return Term(expr, f"({sql})")
        x, y = self.term(family, depth - 1), self._operand(family, depth - 1)
        if rng.random() < 0.15:
            return Term(ge.max_horizontal(x.expr, y.expr), f"greatest({x.sql}, {y.sql})")
        if rng.random() < 0.4:
            return Term(x.expr.fill_null(y.expr), f"coalesce({x.sql}, {y.sql})")
        test = self.term("boolean", min(depth, 1) if rng.random() < 0.7 else 0)
        then, sql = ge.when(test.expr).then(x.expr), f"CASE WHEN {test.sql} THEN {x.sql}"
        if rng.random() < 0.3:
            return Term(then, f"({sql} END)")
        return Term(then.otherwise(y.expr), f"({sql} ELSE {y.sql} END)")

    def _column(self, family):
        if family == "integer":
            name = self.rng.choice("ij")
            return Term(col(name), f"{name}::BIGINT")
        name = {"decimal": "d", "float": "f", "boolean": "b", "text": "s", "date": "day"}[family]
        return Term(col(name), f'"{name}"')

    def _literal(self, family):
        rng = self.rng
        value, kind = {
            "integer": (rng.choice([0, 1, 3, -2, 100, -250]), "BIGINT"),
            "decimal": (Decimal(rng.randrange(-9000, 9000)).scaleb(-2), "DECIMAL(7, 2)"),
            "float": (rng.choice([0.0, 1.5, -0.25, 64.0]), "DOUBLE"),
            "boolean": (rng.random() < 0.5, "BOOLEAN"),
            "text": (rng.choice(TEXTS), "VARCHAR"),
            "date": (date(rng.randint(1900, 2040), rng.randint(1, 12), 28), "DATE"),
        }[family]
        return Term(lit(value), f"'{value}'::{kind}")

    def _operand(self, family, depth):
        return self._literal(family) if self.rng.random() < 0.5 else self.term(family, depth)

    def _arithmetic(self, family, depth, other, widen=""):
        x = self.term(family, depth)
        if self.rng.random() < 0.25:
            return self.rng.choice(
                [
                    (x.expr.abs(), f"abs({x.sql})"),
                    (-x.expr, f"-({x.sql})"),
                    (x.expr.round(-1), f"round({x.sql}, -1)"),
                ]
            )
        y, symbol = self._operand(other, 0), self.rng.choice(list(ARITHMETIC))
        return ARITHMETIC[symbol](x.expr, y.expr), f"({x.sql}{widen}) {symbol} {y.sql}"

    def _integer(self, depth):
        rng = self.rng
        match rng.randrange(6):
            case 0:
                x, divisor = self.term("integer", depth), rng.choice([2, 7, -3])
                symbol, function = rng.choice([("//", operator.floordiv), ("%", operator.mod)])
                return function(x.expr, divisor), f"{x.sql} {symbol} ({divisor})"
            case 1:
                name, part = rng.choice(["day", "moment", "local"]), rng.choice(list(PARTS))
                sql = f"timezone('{ZONE}', \"local\")" if name == "local" else f'"{name}"'
                return getattr(col(name).dt, part)(), f"{PARTS[part]}({sql})"
            case 2:
                x = self.term(rng.choice(["decimal", "float", "boolean"]), depth)
                return x.expr.cast(pa.int64()), f"{x.sql}::BIGINT"
            case 3:
                x = self.term("text", depth)
                return x.expr.str.len_chars(), f"length({x.sql})"
        return self._arithmetic("integer", depth, "integer")

    def _decimal(self, depth):
        if self.rng.random() < 0.3:
            x = self.term(self.rng.choice(["decimal", "integer", "float"]), depth)
            scale = self.rng.randrange(4)
            return x.expr.cast(pa.decimal128(24, scale)), f"{x.sql}::DECIMAL(24, {scale})"
        return self._arithmetic("decimal", depth, "decimal", " + 0::DECIMAL(20, 0)")

    def _float(self, depth):
        if self.rng.random() < 0.3:
            x = self.term("integer", depth)
            return self.rng.choice(
                [(x.expr / 8, f"{x.sql} / 8"), (x.expr.cast(pa.float64()), f"{x.sql}::DOUBLE")]
            )
        return self._arithmetic("float", depth, self.rng.choice(["float", "integer"]))

    def _text(self, depth):
        x = self.term("text", depth)
        return self.rng.choice(
            [
                (x.expr.cast(pa.large_string()), x.sql),
                (x.expr.str.slice(1, 3), f"substring({x.sql}, 2, 3)"),
                (x.expr.str.strip_chars("aé"), f"trim({x.sql}, 'aé')"),
                (x.expr.str.to_uppercase(), f"upper({x.sql})"),
                (ge.concat_str(x.expr, "s"), f"{x.sql} || s"),
            ]
        )

    def _date(self, depth):
        x, days = self.term("date", depth), self.term("integer", 0)
        return self.rng.choice(
            [
                (x.expr + days.expr, f"{x.sql} + {days.sql}::INT"),
                (x.expr.dt.truncate("1mo"), f"date_trunc('month', {x.sql})::DATE"),
                (x.expr.dt.offset_by("-13mo"), f"({x.sql} - INTERVAL 13 MONTH)::DATE"),
                (col("moment").cast(pa.date32()), "moment::DATE"),
                (col("local").cast(pa.date32()), f"timezone('{ZONE}', \"local\")::DATE"),
            ]
        )

    def _boolean(self, depth):
        rng = self.rng
        family = rng.choice(["integer", "decimal", "float", "text", "date"])
        x, (symbol, compare) = self.term(family, depth), rng.choice(list(COMPARISONS.items()))
        match rng.randrange(10):
            case 0 | 1:
                a, b = self.term("boolean", depth), self.term("boolean", 1)
                return rng.choice(
                    [
                        (a.expr & b.expr, f"{a.sql} AND {b.sql}"),
                        (a.expr | b.expr, f"{a.sql} OR {b.sql}"),
                        (~b.expr, f"NOT {b.sql}"),
                    ]
                )
            case 2:
                x = self.anything(depth)
                return x.expr.is_null(), f"{x.sql} IS NULL"
            case 3:
                members = [self._literal(family) for _ in range(rng.choice([1, 3, 40]))]
                values = [_value(member, family) for member in members]
                if rng.random() < 0.2:
                    members, values = [*members, Term(None, "NULL")], [*values, None]
                listed = ", ".join(member.sql for member in members)
                return x.expr.is_in(values), f"{x.sql} IN ({listed})"
            case 4:
                low, high = self._operand(family, 0), self._operand(family, 0)
                sql = f"{x.sql} BETWEEN {low.sql} AND {high.sql}"
                return x.expr.between(low.expr, high.expr), sql
            case 5:
                x, pattern = self.term("text", depth), rng.choice(PATTERNS)
                return x.expr.str.like(pattern), f"{x.sql} LIKE '{pattern}'"
            case 6:
                x, text = self.term("text", depth), rng.choice(TEXTS)
                name = rng.choice(["starts_with", "ends_with", "contains"])
                return getattr(x.expr.str, name)(text), f"{name}({x.sql}, '{text}')"
            case 7:
                name, y = rng.choice(["odd", "rising", "id"]), self._operand("float", 0)
                return compare(col(name), y.expr), f"{name} {symbol} {y.sql}"
        y = self._operand(family, 0)
        return compare(x.expr, y.expr), f"{x.sql} {symbol} {y.sql}"


def _value(literal, family):
    parse = {"integer": int, "decimal": Decimal, "float": float, "date": date.fromisoformat}
    return parse.get(family, str)(literal.sql.split("'")[1])
