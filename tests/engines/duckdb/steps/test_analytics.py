"""Grouping sets, windows, set operations and statistics run here, and give DuckDB's answers."""

import itertools
import math
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from tests.engines.duckdb import data
from tests.engines.duckdb.reference import Both
from tests.engines.duckdb.test_differential import generate
from tests.targets import HOST

SEEDS = int(os.environ.get("GPU_ENCODINGS_SQL_SEEDS", "40"))
KINDS = "aggregates", "grouping sets", "windows", "distinct rows"
# Whatever would depend on the order of ties ends its order with `id`, which is unique.
GRAMMAR = {
    "number": (["k", "h", "i", "l", "d", "e", "w", "z", "y", "i % 7"], []),
    "small": (["k", "h", "i", "d", "y"], []),
    "any": (["{number}", "x", "f", "u", "b", "s", "v", "dt", "ts"], []),
    "key": (["k", "s", "b", "v", "x", "month(dt)", "i % 3", "d > 0"], []),
    "test": (["b", "k > 0", "i > 900", "id < 0", "s = 'a'"], []),
    "way": (["", "desc", "nulls first", "desc nulls first"], []),
    "share": (["0", "0.1", "0.25", "0.5", "0.7", "0.999", "1", "0.3::double"], []),
    "simple": (
        [
            *("count(*)", "count({any})", "min({any})", "max({any})", "sum({number})", "sum(1)"),
            *("avg({number})", "bool_or(b)", "count_if({test})", "stddev({small})"),
            "var_pop({small})",
        ],
        [],
    ),
    "whole": (
        [
            *("{simple}", "{simple}", "count(distinct {any})", "stddev_pop({small})"),
            *("median({any})", "quantile_disc({any}, {share})", "quantile_cont({number}, {share})"),
            *("corr({small}, {small})", "covar_pop(i, {small})", "covar_samp({small}, y)"),
            *("arg_min({any}, id)", "max_by({any}, l)", "arg_max_null({any}, w)"),
        ],
        [],
    ),
    "ordered": (
        [
            *("first({any} order by {key} {way}, id)", "last({any} order by {any} {way}, id)"),
            "any_value({any} order by {key} {way}, id desc)",
        ],
        [],
    ),
    "call": (
        [
            *("{whole}", "{whole}", "{ordered}", "first({any})", "last({any})", "any_value({any})"),
            *("sum(distinct {small})", "avg(distinct k)", "median(distinct i % 9)"),
            "regr_{regression}({small}, {small})",
        ],
        [],
    ),
    "regression": (["count", "avgx", "avgy", "sxx", "syy", "sxy", "slope", "intercept", "r2"], []),
    "filter": (["", "", " filter (where {test})"], []),
    "where": (["", "", "where {test}"], []),
    "aggregates": (
        [
            "select {call}{filter}, {call}{filter} from t {where}",
            "select {key}, {call}{filter}, {call}{filter} from t {where} group by 1",
            "select n, (select {whole} from t where t.k = o.k) from o",
        ],
        [],
    ),
    "sets": (
        [
            *("rollup (p, q, r)", "cube (p, q, r)", "p, rollup (q, r)", "rollup ((p, q), r)"),
            *("grouping sets ((p), (q, r), (p), (), ())", "p, q, r"),
        ],
        [],
    ),
    "keyed": (["(select *, {key} as p, {key} as q, {key} as r from t {where})"], []),
    "grouping sets": (
        [
            "select p, q, r, grouping(r, p), {simple}{filter} from {keyed} group by {sets}",
            "select p, r, {whole}{filter}, {ordered} from {keyed} group by {sets}",
            "select p, q, grouping(q) from {keyed} group by {sets} having p is null",
            "select n, (select count(*) from (select sum(i) from t where t.k = o.k "
            "group by rollup (b, s))) from o",
        ],
        [],
    ),
    "partition": (["", "partition by {key}", "partition by {key}, {key}"], []),
    "peers": (["{partition} order by {any} {way}", "{partition} order by {key} {way}, k"], []),
    "sequence": (["{partition} order by {key} {way}, id"], []),
    "count": (["0", "1", "2", "7", "2147483647"], []),
    "ends": (
        [
            "between {count} preceding and {count} following",
            "between {count} preceding and {count} preceding",
            "between {count} following and unbounded following",
            "between current row and {count} following",
            "between unbounded preceding and unbounded following",
            "unbounded preceding",
        ],
        [],
    ),
    "framed": (
        [
            *("{peers}", "{sequence} rows {ends}", "{peers} groups {ends}"),
            "{partition} order by {small} {way} range between 3 preceding and 20 following",
            "{partition} order by dt {way} range interval 30 day preceding",
            "{peers} range between current row and unbounded following",
        ],
        [],
    ),
    "nulls": (["", " ignore nulls"], []),
    "window": (
        [
            *("rank() over ({peers})", "dense_rank() over ({peers})", "cume_dist() over ({peers})"),
            *("percent_rank() over ({peers})", "row_number() over ({sequence})"),
            *("ntile(7) over ({sequence})", "lag({any}, {count}) over ({sequence})"),
            *("lead(i, -2, h) over ({sequence})", "lead({any}{nulls}) over ({sequence})"),
            "first_value({any}{nulls}) over ({sequence} rows {ends})",
            "last_value({any}{nulls}) over ({sequence} rows {ends})",
            "nth_value({any}, 3) over ({sequence} rows {ends})",
            *["{simple}{filter} over ({framed})"] * 5,
            *["{whole}{filter} over ({partition})"] * 3,
        ],
        [],
    ),
    "windows": (
        [
            "select id, {window}, {window} from t {where}",
            "select id from t qualify rank() over ({peers}) <= {count}",
            "select id, row_number() over ({sequence}) as r from t qualify r between 2 and 3",
            "select k, s, sum(sum(d)) over (partition by k), rank() over (order by avg(i) {way}) "
            "from t group by rollup (k, s)",
            "select n, (select {any} from t where t.k = o.k order by x {way}, id limit 1) from o",
        ],
        [],
    ),
    "operation": (["intersect all", "except all", "intersect", "except"], []),
    "distinct rows": (
        [
            "select distinct on ({key}) id, {any} from t {where} order by {any} {way}, id",
            "select distinct on ({key}, {key}) id from t",
            "select distinct {key} from t order by id",
            "with r as {keyed} select p, q from r {operation} select p, q from r where {test}",
            "select k from t where id < 9 {operation} select k from o {operation} select 1",
        ],
        [],
    ),
}


@pytest.fixture(scope="module")
def both(device):
    return Both({"t": data.mixed(), "o": data.other()}, device)


@pytest.mark.parametrize("kind", KINDS)
def test_generated_queries_give_duckdbs_answers(both, device, kind):
    for seed in range({"cpu": SEEDS, HOST: 1}.get(device, 10)):
        both.check(generate(random.Random(seed), kind, grammar=GRAMMAR), True, tolerance=1e-9)


def test_a_union_takes_a_function_of_groups_that_were_finished_on_the_host(both):
    part = "select md5(k::varchar) from o group by k"
    both.check(f"{part} union all {part}", strict=True)


@pytest.mark.parametrize("total", ["count(*), sum(1)", "count(*), sum(1), count(distinct 1)"])
def test_of_no_rows_only_a_set_without_keys_has_a_group(total):
    both = Both({"t": data.mixed()})
    query = f"select k, {total} from t where id < 0 group by grouping sets ((k), (), ())"
    assert both.check(query, strict=True).columns[1].to_pylist() == [0, 0]


def test_an_average_in_grouping_sets_is_duckdbs_to_the_last_bit():
    both = Both({"t": data.mixed()})
    for others in ("", ", sum(l), count(z)"):
        both.check(f"select k, avg(l), avg(z){others} from t group by rollup (k)", strict=True)


@pytest.fixture
def in_batches(tmp_path):
    pq.write_table(data.mixed(), tmp_path / "t.parquet", row_group_size=110)
    return ge.scan(tmp_path / "t.parquet", device="cpu", memory_limit=0)


def test_first_and_last_follow_the_input_in_every_grouping_set(in_batches):
    query = """select first(id) filter (b) = min(id) filter (b) and last(id) = max(id) as same
        from t group by cube (k, i > 0) having bool_or(b)"""
    found = ge.sql(query, {"t": in_batches}, strict=True)
    assert set(found["same"].to_pylist()) == {True}


def test_rows_that_are_distinct_already_are_not_grouped_again():
    both = Both({"t": data.mixed(), "o": data.other()})
    query = "select distinct k, b from t except select k, n > 10 from o except select 1, true"
    both.check(query, strict=True)
    assert both.explain(query).count("group by k, b") == 1
    both.check("select distinct k from (select distinct k, b from t)", strict=True)


@pytest.mark.parametrize(
    "query",
    [
        "select quantile_cont(d, [0.75, 0.25]), max(i), quantile_disc(s, [0.5]) from t",
        "select k, quantile(i, [0, 1]) filter (k > 0), grouping(k) from t group by rollup (k)",
        "select k from t group by k having quantile_cont(i, [0.1, 0.5])[2] > 0",
    ],
)
def test_each_of_a_list_of_quantiles_is_found_here(query):
    Both({"t": data.mixed()}).check(query, strict=True)


def test_a_share_whose_product_with_the_count_passes_128_bits_raises(device):
    tables = {"t": ge.table({"i": range(100)}, device=device)}
    query = "select quantile_disc(i, 0.{}) as q from t"
    assert ge.sql(query.format("9" * 35), tables, strict=True).to_pylist() == [{"q": 99}]
    with pytest.raises(OverflowError, match="too many digits"):
        ge.sql(query.format("9" * 37), tables, strict=True)


def test_generated_queries_over_files_in_batches(in_batches):
    both = Both({"t": data.mixed(), "o": data.other()})
    both.tables["t"] = in_batches
    for kind, seed in itertools.product(KINDS, range(SEEDS // 10)):
        both.check(generate(random.Random(seed), kind, grammar=GRAMMAR), True, tolerance=1e-9)


def test_a_cube_of_many_keys_is_two_group_bys():
    both = Both({"t": data.mixed(20)})
    query = "select k, h, i, b, s, v, e, dt, sum(d) from t group by cube (k, h, i, b, s, v, e, dt)"
    both.check(query, strict=True)
    assert both.explain(query).count("group by ") == 2


@pytest.mark.parametrize(
    "pairs",
    [
        [(None, 5)],
        [(1, 2)],
        [(math.inf, 2)],
        [(2, math.inf)],
        [(0.1, 0.7), (3, 0.7), (4, 0.7)],
        [(0.7, 2), (0.7, 3), (0.7, 0.1)],
        [(1, math.nan), (2, 3)],
        [(math.nan, 1), (2, 3)],
    ],
    ids=str,
)
def test_statistics_of_too_few_constant_or_infinite_values(pairs):
    columns = [pa.array(each, pa.float64()) for each in zip(*pairs, strict=True)]
    names = "corr", "covar_pop", "covar_samp", *(f"regr_{n}" for n in GRAMMAR["regression"][0])
    query = f"select var_pop(y), stddev_pop(y), {', '.join(f'{n}(y, x)' for n in names)} from t"
    Both({"t": pa.table(columns, ["y", "x"])}).check(query, strict=True, tolerance=1e-12)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("sum(i) over (order by id rows 2 preceding exclude current row)", "EXCLUDE"),
        ("sum(i) over (order by id rows id preceding)", "offset of a frame"),
        ("sum(i) over (order by id range id preceding)", "constant offset"),
        ("median(i) over (order by id)", "whole partitions"),
        ("count(distinct k) over (order by id)", "whole partitions"),
        ("sum(distinct k) over ()", "DISTINCT"),
        ("lag(i, 2 ignore nulls) over (order by id)", "nearest value"),
        ("first_value(i order by l, id) over ()", "ORDER BY"),
    ],
)
def test_other_windows_are_left_to_duckdb(call, reason):
    both, query = Both({"t": data.mixed()}), f"select id, {call} from t"
    both.check(query)
    with pytest.raises(NotImplementedError, match=reason):
        ge.sql(query, both.tables, strict=True)


@pytest.mark.parametrize(
    "call",
    ["ntile(0) over ()", "sum(i) over (order by id range -1 preceding)", "quantile_cont(i, 2)"],
)
def test_an_argument_that_duckdb_refuses_is_an_error(call):
    assert not Both({"t": data.mixed()}).check_or_fail(f"select {call} from t")
