"""What `ge.sql` pushes down, what it declines, and that the answer is DuckDB's either way."""

from itertools import product

import pyarrow as pa
import pytest

import gpu_encodings as ge
from tests.engines.duckdb import data
from tests.engines.duckdb.reference import Both

WHOLE = [
    "SeLeCt K, SUM(I) As Total FrOm T gRoUp By k",
    "select k + 1 as p, count(*) from t where p > 0 group by p having count(*) > 2",
    "select i + 1 as p, p * 2 from t",
    "select 7, k, 'x', sum(i) from t group by all",
    "select 7 as p, count(*) from t group by 1",
    "select count(*) from t group by ()",
    "select p, sum(i) from (select 'web'::varchar as p, i from t where id < 0) group by all",
    "select k from t group by k",
    "select k, sum(i) as i from t group by k having i > 0",
    "select k, -k as k2, sum(i) as k from t group by 1 having k > 0",
    "select i % 3 as i, count(*) from t group by i % 3 having i % 3 > 0",
    "select i % 3 as i, count(*) from t group by i",
    "select 1 from t having count(*) > 1000",
    "select sum(i), avg(d), min(s), count(*), count(i) from t where id < 0",
    "select sum(l), avg(l), sum(u), avg(w), sum(w), avg(z), sum(z), avg(e), avg(h) from t",
    "select k, avg(l), avg(w), avg(z), avg(d), avg(u) from t group by k",
    "select avg(e) filter (b), avg(l) filter (b), avg(d) filter (b), avg(z) filter (b) from t",
    "select k, avg(z), sum(z), avg(-z), sum(-z), avg(e), sum(e) from t group by k",
    "select count(*) filter (where b), sum(d) filter (i > 0), count(distinct v) from t",
    "select distinct k, s from t",
    "select k.abs(), i.sum() from t where t.s.contains('a') group by k having k.abs() > 0",
    "select distinct count(*) > 50 from t group by k",
    "select * exclude (v) from t where i",
    "select p, q from t u(p, q) where u.p < 5",
    "select count(*) from main.t where ts > '1970-01-01'::date + interval 3 day",
    "select 1, null::int, 'a' from t where false or null",
    "select (d * d)::double, cast(d as int), cast(y as int) from t",
    "with c as (select i * 2 as j, s from t where k > 0) select s, sum(j) from c group by s",
    "with t as (select * from t where k > 0) select count(*) from t where i > 0",
    "with a as (from t), t as (select 1 as i) select sum(i) from a",
    "select p from (select k, i from t) q(p) where p > 1",
    "select k, (select sum(t.k)) from t group by k",
    "select (select sum(t.i)), max(i) from t",
    "select k, count(*) from t group by all having b",
    "select min(columns('^[ik]$')) from t",
    "select id from t left join o on t.k = o.k where n is null",
    "select id, n from t left join o on t.k = o.k and i > 0",
    "select id, n from t anti join o on t.k = o.k and i > 0, o p where id < 9",
    "select k, n from t full join o using (k) where k = 9",
    "select * from o natural right join t where k = 2",
    "select n, (select sum(i) from t where t.k = o.k) from o",
    "select count(*) from query_table('t')",
    "select 10 in (select n from o), 1 in (select n from o), null::int not in (select k from t)",
    "select (select max(i) from t), (select min(i) from t), exists (from o where n > 99)",
    "select main.t.i from t where id < 3",
    "select j.p from (t join o on t.k = o.k) j(p) where p < 5",
    "select (select max(n) from o) + k from t group by (select max(n) from o) + k",
    "select k, 100.0 * sum(z) / sum(w), sum(l) / 7.0, 1 - avg(w), sum(d) / 0 from t group by k",
    "select k from t group by k having sum(d) / count(*) > 1 or avg(h) < 0",
    "from o, (values (date '2020-01-01', 1.5, 'a', 2::hugeint), (null, null, null, null))",
]
ORDERED = [
    "select k, s from t order by all",
    "select s from t order by columns(*) desc, 1 limit 5",
    "select s from t order by columns(* exclude (t.k)) limit 5",
    "select s, k from t order by columns(* exclude (k)) limit 5",
    "select k, s from t order by all desc nulls first limit 7",
    "select -id as id from t order by id limit 3",
    "select -id as id from t order by id + 0 limit 3",
    "select -id as id from t order by t.id limit 3",
    "select k, sum(i) as i from t group by k order by i desc",
    "select k, sum(i) as p from t group by k order by -p",
    "select (select sum(t.i)) from t limit 1",
    "select random() < 2 from t limit 2",
    "select k from t group by k order by sum(i) desc limit 2 offset 1",
    "select distinct k from t order by 1 desc limit 3",
    "select id from t limit 4 offset 298",
    "select id from t order by id offset 1000",
    "select id from t limit 0",
    "select upper(s), id + 1 from t order by i desc, id limit 5 offset 2",
    "select upper(s), id + 1 from t order by id + 1 desc limit 5",
    "select upper(s), count(*) from t group by s order by count(*), s limit 3",
    "select id from t order by id limit 1 + 1",
    "select unnest([id, -id]) from t limit 3",
    "select k, avg(d) a from t group by k order by a limit 2",
    "from (select id from t order by id desc limit 5)",
]
STRICT = [
    'select "sum(i)" + 1 from (select sum(i) from t)',
    'select q."(select max(i) from t)" from (select (select max(i) from t) from o) q',
    "select q from (select k, sum(i), upper(min(s)), k + 1 from t group by k) q",
    "select k from t group by k having sum(i) > (select avg(i) from t)",
    "select k, sum(i) / 3 as p from t group by k having p > 0",
    "select {'k': k, 'n': count(*)}, round(avg(d), 1) from t group by k",
    "select count(*) from t union all select n from o where n > 10",
    "select count(*) from t, o",
    "select * from t join o using (k) where i > 900",
    "select t::varchar from t join o on t.k = o.k where id < 3",
    "select #2, #20 from t, o where id < 2",
    "select id from t left join o on t.k = o.k and n > 10 where i > 500",
    "select id from t semi join o on t.k = o.k and n > 10 and i > 0 where k > 0",
    "select id from t anti join o on t.k = o.k and n > 10",
    "select id, p from t, lateral (select i + n as p from o where n > 10) where id < 3",
    "select n from o where exists (select * from t where t.k = o.k and i > 990)",
    "select columns('^[ik]$') from t where id < 3",
    "with t as (select 5 as i) select sum(i) from t where i > 0",
    "with c as (select k, i from t where i > 0) select count(*) from c a join c b using (k)",
    "select count(*) from o left join (select k, 1 + 0 as one from t) q using (k) group by one",
    "select id, n from t, o where (i > 900 and n = 10) or (i < -900 and s = 'a' and n = 20)",
    "select k, avg(d), count(d), avg(l), count(l) from t group by k",
    "select s.upper(), n from t, o where v.contains('a') and i.abs() < n",
    "select struct_pack(sum(i), count(*)) from t",
    "select upper(s), dt + interval 1 month, [i, 2], 'it''s' || v, f * 0.1 from t join o using (k)",
    "select d * length(v) + 0.5, 'nan'::double + length(v), ts + to_days(length(v)::int) from t",
    "describe t",
    "select typeof(struct_pack(k, i)) from t",
    "select 42",
]
# DuckDB runs the operators at the top of these, over the rows of a join or an aggregate.
FINISHED = [
    "select k, sum(i), rank() over (order by sum(i)) r, bit_or(k) over () from t group by k "
    "qualify r < 3",
    "select k, sum(sum(i)) over (order by k desc rows between 1 preceding and current row), "
    "lag(k, 2, 7) over (partition by k > 0 order by k nulls first), bit_or(k) over () "
    "from t group by k",
    "select k, count(*) over (), max(avg(d)) over (order by k), bit_or(k) over () "
    "from t group by k",
    "select median(i), string_agg(v, '''' order by id, n) filter (n > 10) from t join o using (k)",
    "select upper(s), quantile_disc(d, 0.3), sum(distinct n), bit_or(n) from t join o using (k) "
    "group by 1",
    "select k, b, bit_or(n) from t join o using (k) group by rollup (k, b)",
]
DECLINED = [
    ("select id from t where s collate nocase = 'a'", "collation"),
    ("select id from t order by s collate nocase, id limit 50", "collation"),
    ("select id from t order by id limit 10 percent", "LIMIT"),
    ("select id, bit_or(i) over (order by id desc) from t order by id limit 3", "bit_or"),
    ("select id from t where i + random() > 5000", "random"),
    ("select bit_or(i) from t", "has no kernel"),
    (
        "select k, grouping(k), sum(distinct n) from t join o using (k) group by cube (k)",
        "DISTINCT",
    ),
    ("select count(*) <= 9 from t where i > 0 using sample 9 rows", "SAMPLE"),
    ("select count(*) from t tablesample 9 rows", "SAMPLE"),
    ("select id, n from t positional join o where i > 0", "POSITIONAL JOIN"),
    ("select id, n from t asof join o on t.id >= o.n where o.k = 1", "ASOF JOIN"),
    ("select id, n from t asof join o on t.id >= o.n where i > 0", "ASOF JOIN"),
    ("select k, (select max(n) from o, range(1) where o.k = t.k) from t group by k", "range"),
    (
        "with recursive t(j) as (select count(*) from t union all select j + 1 from t "
        "where j < 303) from t",
        "RECURSIVE",
    ),
]


@pytest.mark.parametrize("query", WHOLE)
def test_a_query_runs_here_whole(both, query):
    both.check(query, strict=True)
    assert both.explain(query).endswith("DuckDB runs nothing")


@pytest.mark.parametrize("query", ORDERED)
def test_order_and_limit_are_duckdbs(both, query):
    both.check(query, strict=True, ordered=True)


@pytest.mark.parametrize("query", STRICT)
def test_strict_leaves_duckdb_only_expressions_of_the_final_rows(both, query):
    both.check(query, strict=True)


@pytest.mark.parametrize("query", FINISHED)
def test_what_is_below_an_operator_without_a_kernel_runs_here(both, query):
    both.check(query, ordered=" limit " in query)
    assert both.explain(query).splitlines()[-1].startswith("DuckDB runs the rest, because")
    with pytest.raises(NotImplementedError, match="strict"):
        ge.sql(query, both.tables, strict=True)


@pytest.mark.parametrize(("query", "reason"), DECLINED)
def test_what_is_declined_is_explained_and_refused_by_strict(both, query, reason):
    both.check(query, ordered=" order by id limit" in query or " id limit 50" in query)
    assert reason in both.explain(query).splitlines()[-1]
    with pytest.raises(NotImplementedError, match="strict"):
        ge.sql(query, both.tables, strict=True)


@pytest.mark.parametrize(
    "query",
    [
        "select id p, i from t union all select 7, id q from (values (1)) v(id) order by id, 2",
        "select k, sum(i) from t group by k union all select 7, 7 order by sum(i), 1",
        "select t.k from t union select o.k from o order by t.k",
    ],
)
def test_a_set_operation_may_be_sorted_by_a_branchs_expression(both, query):
    both.check(query, ordered=True)


def test_float_aggregates_agree_but_for_rounding(both):
    query = "select k, stddev(y), var_samp(d), sum(x), avg(f) from t group by k order by k"
    both.check(query, strict=True, ordered=True, tolerance=1e-12)


def test_top_k_runs_here_under_a_function_of_duckdbs(both):
    assert "sort i, top 5" in both.explain("select upper(s) from t order by i limit 5")


def test_duckdb_is_sent_only_the_rows_and_columns_that_it_can_need(both):
    query = "select median(id) from (select * from t) t asof join o on t.id >= o.n where i > 0"
    lines = both.explain(query).splitlines()
    assert {"filter i > 0", "send to DuckDB as t: id, i", "send to DuckDB as o: n"} <= set(lines)


def test_substring_counts_as_duckdb_does(device):
    words = ["pine", "", None, "é€😀z", "a" * 127 + "é€😀z"]
    both = Both({"t": pa.table({"s": words})}, device)
    places = [(9, 3), (-6, 3), (0, 2), (3, -2), (128, 3), (2,)]
    if device == "cpu":
        starts = range(-6, 7)
        places += [*product(starts), *product(starts, (-7, -2, -1, 0, 1, 2, 7))]
    calls = ", ".join(f"substring(s, {', '.join(map(str, each))})" for each in places)
    both.check(f"select {calls} from t", ordered=True)
    assert both.explain(f"select {calls} from t").endswith("DuckDB runs nothing")


def test_a_table_without_rows():
    both = Both({"t": data.mixed(0), "o": data.other()})
    for query in [*WHOLE, *ORDERED, "from o left join t using (k)"]:
        both.check(query, strict=True)
