"""Joins and subqueries run here whole, and give DuckDB's answers."""

import os
import random
from datetime import date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import gpu_encodings as ge
from tests.engines.duckdb.reference import Both
from tests.errors import refused
from tests.targets import HOST

SEEDS = int(os.environ.get("GPU_ENCODINGS_SQL_SEEDS", "75"))


def rows(both, query):
    """The answer, which needed nothing of DuckDB and equals its own."""
    assert both.explain(query).endswith("DuckDB runs nothing"), query
    found = both.check(query, strict=True, ordered="order by" in query)
    return list(zip(*(column.to_pylist() for column in found.columns), strict=True))


def pair(device="cpu", **tables):
    return Both({name: pa.table(columns) for name, columns in tables.items()}, device)


def test_in_has_three_values(device):
    both = pair(device, a={"k": [4, 6, None]}, b={"k": [4, None]})
    query = "select k in (from b where {}) from a order by k"
    assert rows(both, query.format("true")) == [(True,), (None,), (None,)]
    assert rows(both, query.format("k > 9")) == [(False,)] * 3


@pytest.mark.parametrize(
    ("test", "kept"), [("true", []), ("k > 0", [(6,)]), ("k > 9", [(4,), (6,), (None,)])]
)
def test_not_in_keeps_only_what_is_surely_absent(test, kept):
    both = pair(a={"k": [4, 6, None]}, b={"k": [4, None]})
    assert rows(both, f"from a where k not in (from b where {test}) order by k") == kept


def test_one_key_may_be_null_safe():
    table = {"p": [1, None, 3], "q": [None, 2, 3]}
    query = "select a.* from a join b on a.p = b.p and a.q is not distinct from b.q order by 1"
    assert rows(pair(a=table, b=table), query) == [(1, None), (3, 3)]


def test_codes_of_different_dictionaries_are_not_compared():
    a, b = (pa.array(each).dictionary_encode() for each in (["ash", "elm", "oak"], ["oak", "yew"]))
    assert rows(pair(a={"k": a}, b={"k": b}), "from a join b using (k)") == [("oak",)]


def test_keys_of_different_types_are_compared_exactly():
    unsigned = pa.array([2**60 + 1, 2**64 - 1, 5], pa.uint64())
    both = pair(a={"k": [2**60, -1, 5]}, b={"k": unsigned})
    assert rows(both, "select a.k from a join b on a.k = b.k") == [(5,)]


@pytest.mark.parametrize(
    "keys", [[-1, 0, -(2**63), 2**63 - 1], [float("nan"), -0.0, 0.0, float("inf")]], ids=str
)
@pytest.mark.parametrize("built", [slice(None), slice(2), slice(2, None)], ids=str)
def test_no_key_is_special(keys, built):
    both = pair(a={"k": keys, "id": range(4)}, b={"k": keys[built]})
    assert rows(both, "select id, count(b.k) from a left join b using (k) group by id")


def test_a_failed_residual_leaves_each_row_once():
    both = pair(a={"k": [1, 2]}, b={"k": [1, 1, 2], "v": [3, 4, 5]})
    for test in ["b.v > 9", "b.v > 9 * a.k"]:
        query = f"select a.k, v from a left join b on a.k = b.k and {test} order by 1"
        assert rows(both, query) == [(1, None), (2, None)]


def test_a_correlated_count_of_nothing_is_zero():
    both = pair(a={"k": [1, 2, None]}, b={"k": [1, 1]})
    query = "select (select count(*) from b where b.k = a.k) from a order by k"
    assert rows(both, query) == [(2,), (0,), (0,)]


@pytest.mark.parametrize("test", ["true", "b.k = a.k"])
@pytest.mark.parametrize("strict", [False, True])
def test_a_scalar_subquery_of_two_rows_is_an_error(test, strict):
    both = pair(a={"k": [1, 2]}, b={"k": [1, 1]})
    with pytest.raises(ge.Error, match=r"(?i)more than one row|several"):
        ge.sql(f"select (select k from b where {test}) from a", both.tables, strict)


def test_the_pairs_of_one_heavy_key_are_counted():
    heavy = ge.table({"k": [7] * 100_000}, device="cpu")
    found = ge.sql("select count(*) from a join b using (k)", {"a": heavy, "b": heavy}, strict=True)
    assert found[0].to_pylist() == [10**10]


def test_keys_that_cannot_be_compared_are_named():
    both = pair(a={"k": [1]}, b={"day": [date(2020, 1, 1)]})
    with pytest.raises(ge.Error, match=r"(?s)BIGINT.*DATE|DATE.*BIGINT"):
        ge.sql("from a join b on k = day", both.tables)


@pytest.mark.parametrize(
    ("query", "joins"),
    [
        ("from a where exists (from b where b.k = a.k)", ["semi"]),
        ("from a where not exists (from b where b.k = a.k and b.v > 1)", ["anti"]),
        ("from a where k not in (select k from b)", ["anti"]),
        ("select k in (select k from b) from a", ["mark"]),
        ("from a where v < (select avg(v) from b where b.k = a.k)", ["single"]),
    ],
)
def test_a_subquery_is_one_plain_join(query, joins):
    table = {"k": [1, 2, 2], "v": [1, 2, 3]}
    lines = [line.split() for line in pair(a=table, b=table).explain(query).splitlines()]
    assert [words[0] for words in lines if words[1:3] == ["join", "on"]] == joins
    assert all(words[4] == "==" for words in lines if words[1:3] == ["join", "on"])


# Each makes a key of a small number. Those in one list can be compared with each other.
KEYS = [
    [
        (pa.int8(), int),
        (pa.int64(), int),
        (pa.uint64(), int),
        (pa.decimal128(9, 2), Decimal),
        (pa.float64(), float),
    ],
    [(pa.int64(), lambda n: (n - 3) * 2**59), (pa.decimal128(38, 0), lambda n: (n - 3) * 2**59)],
    [(pa.string(), lambda n: "é" * n), (pa.dictionary(pa.int8(), pa.string()), lambda n: "é" * n)],
    [
        (pa.date32(), lambda n: date(1969, 12, 29) + timedelta(n)),
        (pa.timestamp("ms"), lambda n: datetime(1969, 12, 29) + timedelta(n)),
    ],
    [(pa.bool_(), lambda n: n > 2)],
]
GRAMMAR = {
    "join": ["join", "left join", "right join", "full join"],
    "not": ["", "not"],
    "compare": ["=", "<>", "<", ">="],
    "on": [
        "a.k = b.k",
        "a.k = b.k",
        "a.k is not distinct from b.k",
        "a.k = b.k and a.j = b.j",
        "a.k = b.k and a.j is not distinct from b.j",
        "a.k = b.k and a.v {compare} b.v",
        "a.k = b.k and a.v > 3",
        "a.k = b.k and b.v > 3",
        "a.k = b.k and (a.v > 5 or b.v < 3)",
        "a.j + 1 = b.j",
        "a.j = b.j and a.v = b.j",
        "a.v < b.j",
        "(a.k = b.k or a.j = b.v)",
    ],
    "total": [
        *("count(*)", "count(b.v)", "sum(b.v)", "min(b.v)", "count(distinct b.j)"),
        *("sum(b.v + a.j)", "max(b.v) + a.j", "coalesce(sum(b.v), 0)", "avg(b.v)"),
    ],
    "test": [
        "{not} exists (from b where {on})",
        "{not} exists (from b where {on})",
        "{not} exists (from b where v > 7)",
        "{not} exists (from b join c on b.j = c.j where {on} and c.v <> a.v)",
        "{not} exists (from b where {on} and {not} exists (from c where c.k = b.k and c.v > a.v))",
        "{not} exists (select 1 from b where {on} group by b.j having count(*) > 1)",
        "{not} exists (from b where {on} union all from c where c.j = a.v)",
        "{not} exists (with m as materialized (from b where {on}) "
        "from c where exists (from m where m.v = c.v) and c.j < (select count(*) from m))",
        "{not} exists (from c left join b on {on} and b.id = c.j where b.v is null and c.v = a.v)",
        "a.k {not} in (select k from b)",
        "a.k {not} in (select k from b where v > 5)",
        "a.v {not} in (select v from b where {on})",
        "a.v {not} in (select max(v) from b where {on} group by b.j)",
        "(a.k, a.j) {not} in (select k, j from b)",
        "a.v {compare} any (select v from b where {on})",
        "a.v {compare} all (select v from b where j = 1)",
        "a.v {compare} (select {total} from b where {on})",
        "a.v {compare} (select avg(v) from b)",
        "({test} or a.j = 1)",
        "({test} and {test})",
    ],
    "query": [
        "select a.id, b.id, a.k, b.k from a {join} b on {on}",
        "select a.j, {total} from a {join} b on {on} where a.v is distinct from 2 group by 1",
        "select a.id, b.id, c.id from a {join} b on {on} {join} c on b.k = c.k and c.v > 4",
        "select a.id, b.id, c.id from a, b, c where {on} and c.j = a.j and c.v = b.v",
        "select id from a semi join b on {on}",
        "select id from a anti join b on {on}",
        "select a.id, one, m from a {join} (select k, 1 one, avg(v) m from b group by k) using (k)",
        "select id from a where {test}",
        "select id from a where {test}",
        "select id from a where {test}",
        "select id, {test} from a",
        "select id, {test} from a",
        "select id, (select {total} from b where {on}) from a",
        "select id, (select v from b where b.id = a.j), (select v from c where id = 2) from a",
        "select a.id, n from a, lateral (select b.v + a.v as n from b where {on})",
        "select a.id, n from a left join lateral (select b.v + a.v n from b where {on}) on true",
        "with g as (select k, sum(v) s from b group by k) "
        "select id, p.s from a {join} g p using (k) where p.s >= (select min(s) from g)",
        "select k, j from a intersect select k, j from b",
        "select k, j from a except select k, j from b",
        "select k, j from a union select k, v from b union all select k, 1 from c",
        "select id, w from a {join} (values (1, 'x'), (2, 'y'), (2, null)) l(j, w) using (j)",
    ],
}


def generate(draw, symbol):
    first, *others = draw.choice(GRAMMAR[symbol]).split("{")
    parts = (part.split("}") for part in others)
    return first + "".join(generate(draw, name) + rest for name, rest in parts)


def table(draw, keys):
    """It may be empty, have nulls or not, and have one key in most rows."""
    count, nulls, skew = (draw.choice(each) for each in ([0, 1, 9, 9, 40, 40], [0, 0.2], [0, 0.8]))

    def column(kind, make, most):
        numbers = (2 if draw.random() < skew else draw.randint(0, most) for _ in range(count))
        return pa.array([None if draw.random() < nulls else make(n) for n in numbers], kind)

    small = {"j": column(pa.int32(), int, 3), "v": column(pa.int64(), int, 9)}
    return pa.table({"id": pa.array(range(count), pa.int32()), "k": column(*keys, 6), **small})


def test_generated_joins_give_duckdbs_answers(device):
    per_tables = {"cpu": 10, HOST: 1}.get(device, 5)
    for seed in range({"cpu": SEEDS // 5, HOST: 1}.get(device, 4)):
        draw = random.Random(seed)
        kinds = KEYS[seed % len(KEYS)]
        both = Both({name: table(draw, draw.choice(kinds)) for name in "abc"}, device)
        for _ in range(per_tables):
            both.check(generate(draw, "query"), strict=True, tolerance=1e-15)


@pytest.mark.parametrize("op", ["<", "<=", ">", ">=", "<>"])
def test_exists_with_one_inequality_tries_only_each_keys_extremes(both, op):
    for x, y in ("i", "d"), ("x", "f"), ("s", "v"), ("b", "b"):
        exists = f"exists (from t b where a.v = b.v and a.k is not distinct from b.k and b.{x}"
        query = f"select id, {exists} {op} a.{y}) from t a"
        assert " agg " in both.explain(query)
        rows(both, query)
    rows(both, f"select id from t a anti join t b on a.i {op} b.h and (a.b or a.k > 0)")


def test_exists_over_a_few_keys_does_not_try_every_pair():
    both = pair(t={"k": ["a", "b"] * 100_000, "v": range(200_000)})
    query = "select count(*) from t a where exists (from t b where a.k = b.k and b.v > a.v)"
    assert ge.sql(query, both.tables, strict=True)[0].to_pylist() == [199_998]


@pytest.mark.parametrize(
    "query",
    [
        "select count(*) from t a join t b on a.v > b.v + 99990",
        "select count(b.v) from t a left join t b on a.v between b.v and b.v + 1",
    ],
)
def test_a_range_join_of_two_large_sides_is_left_to_duckdb(query):
    both = pair(t={"v": range(100_000)})
    with refused(NotImplementedError, "too many pairs"):
        ge.sql(query, both.tables, strict=True)
    both.check(query)
    rows(pair(t={"v": range(100)}), query)
