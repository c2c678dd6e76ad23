"""Generated queries give DuckDB's answers."""

import os
import random

import pytest

from tests.engines.duckdb import data
from tests.engines.duckdb.reference import Both
from tests.targets import HOST

# These queries overflow on purpose, sometimes only here.
pytestmark = pytest.mark.filterwarnings("ignore:DuckDB ran the whole query")
SEEDS = int(os.environ.get("GPU_ENCODINGS_SQL_SEEDS", "75"))

GRAMMAR = {
    "exact": (
        ["k", "h", "i", "I", "t.i", "d", "e", "l", "u", "w", "z", "3", "-7", "0.25", "100"],
        [
            "({exact} + {exact})",
            "({exact} - {exact})",
            "({exact} * {exact})",
            "({exact} % 7)",
            "(i // 3)",
            "(- {exact})",
            "abs({exact})",
            "coalesce({exact}, {exact})",
            "nullif({exact}, 1)",
            "case when {test} then {exact} else {exact} end",
            "case k when 1 then {exact} when 2 then 5 end",
            "cast({exact} as bigint)",
            "cast({exact} as decimal(24, 1))",
            "try_cast({exact} as tinyint)",
            "cast(y as integer)",
            "cast({test} as integer)",
            "year({moment})",
            "extract(dow from {moment})",
            "week({moment})",
            "minute(ts)",
            "round({exact}, 1)",
            "round({exact}, -1)",
            "least({exact}, {exact})",
            "length({text})",
            "date_diff('month', {moment}, {moment})",
            "(dt - date '1970-01-05')",
        ],
    ),
    "float": (
        ["x", "y", "f", "1.5e0"],
        [
            "({float} + {float})",
            "({float} * {exact})",
            "({exact} / {exact})",
            "({float} / {float})",
            "(f * f - f)",
            "abs({float})",
            "round({float}, 1)",
            "floor({float})",
            "sqrt({float})",
            "greatest({float}, {float})",
            "cast({exact} as double)",
            "cast({exact} as float)",
            "case when {test} then {float} end",
        ],
    ),
    "text": (
        ["s", "v", "'a'"],
        [
            "coalesce({text}, 'é')",
            "case when {test} then {text} else 'z' end",
            "upper({text})",
            "trim({text}, 'a')",
            "substring({text}, k, 2)",
            "({text} || {text})",
        ],
    ),
    "moment": (
        ["dt", "ts"],
        [
            "({moment} + interval 36 hour)",
            "(dt + 40)",
            "cast(ts as date)",
            "(ts - interval 1 month)",
            "({moment} + interval (k) month)",
            "date_trunc('week', {moment})",
        ],
    ),
    "test": (
        ["b", "k > 0", "x = 'nan'", "f <= 0.1", "s like 'a_b'", "v not like '%a%'", "d < 3.333"],
        [
            "({exact} {compare} {exact})",
            "({float} {compare} {float})",
            "({float} {compare} {exact})",
            "({text} {compare} {text})",
            "({moment} {compare} {moment})",
            "({moment} {compare} timestamp '1970-01-10 12:00:00')",
            "({exact} between -3 and 40.5)",
            "({exact} in (1, 2, 3.0, 100))",
            "({exact} not in (1, null))",
            "({float} in (0, 0.1, 1.5))",
            "({text} in ('a', 'it''s', v))",
            "({text} like '%b')",
            "({text} ilike 'a%')",
            "({text} like 'b\\')",
            "({exact} is null)",
            "({test} is not true)",
            "({test} and {test})",
            "({test} or {test})",
            "(not {test})",
        ],
    ),
    "compare": (["=", "<>", "<", "<=", ">", ">=", "is distinct from"], []),
    "any": (["{exact}", "{float}", "{text}", "{moment}", "{test}"], []),
    "key": (["k", "s", "b", "v", "x", "month(dt)", "{test}", "{text}", "i % 3"], []),
    "call": (
        [
            *("count(*)", "count({any})", "count(distinct {any})", "min({any})", "max({any})"),
            *("sum({exact})", "avg({exact})", "sum(y)", "avg(y)", "sum({test})"),
            *("bool_or({test})", "bool_and({test})", "median(i)"),
        ],
        [],
    ),
    "total": (["{call}", "{call}", "{call} filter (where {test})"], []),
    "way": (["", "desc", "nulls first", "desc nulls first"], []),
    "join": (["join", "left join", "right join", "full join"], []),
    "rows": (
        [
            "select {any}, {any} as p from t where {test}",
            "select distinct {key}, {key} from t where {test} and {test}",
            "select {total}, {total} from t where {test}",
            "select {key}, {total}, {total} from t where {test} group by 1",
            "select {key} as p, {key}, {total} from t group by all having count(*) > 3",
            "select k, sum({exact}) as i from t group by k having i > 0 and avg(h) < 20",
            "select {total} from (select * from t where {test}) t where {test}",
            "select id, n from t {join} o on t.k = o.k and i > 0 and n > 10 where d < 20",
            "select n, (select {total} from t where {test}) from o",
        ],
        [],
    ),
    "pairs": (["(select t.*, n from t {join} o using (k)) t"], []),
    # The host or DuckDB finishes these.
    "finished": (
        [
            "select {any}, {any} from {pairs} where {test} and upper(v) <> n::varchar",
            "select {key}, {total}, median(h) from {pairs} group by 1",
            "select {any} as p, count(*) over (partition by {key}) from {pairs}",
            "select k, sum({exact}) / sum(d), avg({exact}) * 2 from t group by k",
        ],
        [],
    ),
    "ordered": (
        [
            "select id, {any} as p from t where {test} order by p {way}, id limit 9 offset 2",
            "select id from t order by {any} {way}, {any} {way}, 1 limit 20",
            "select {key} as p, {total} from t group by p order by 2 {way}, p {way} limit 4",
        ],
        [],
    ),
}


def generate(draw, symbol, depth=3, grammar=GRAMMAR):
    leaves, branches = grammar[symbol]
    is_branch = branches and depth > 0 and draw.random() < 0.6
    first, *others = draw.choice(branches if is_branch else leaves).split("{")
    parts = (part.split("}") for part in others)
    depth -= bool(branches)
    return first + "".join(generate(draw, s, depth, grammar) + rest for s, rest in parts)


@pytest.fixture(scope="module")
def both(device):
    return Both({"t": data.mixed(), "o": data.other()}, device)


@pytest.mark.parametrize("kind", ["rows", "ordered"])
def test_generated_queries_give_duckdbs_answers(both, device, kind):
    seeds = range({"cpu": SEEDS, HOST: 1}.get(device, 30))
    queries = [generate(random.Random(seed), kind) for seed in seeds]
    answered = [q for q in queries if both.check_or_fail(q, ordered=kind == "ordered")]
    if device == "cpu":
        whole = [query for query in answered if both.explain(query).endswith("runs nothing")]
        assert len(whole) > len(queries) // 3


def test_generated_queries_are_finished_as_duckdb_would():
    both = Both({"t": data.mixed(), "o": data.other()})
    queries = [generate(random.Random(seed), "finished") for seed in range(SEEDS // 3)]
    assert sum(map(both.check_or_fail, queries)) > len(queries) // 2
