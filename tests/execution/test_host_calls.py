"""A function without a kernel runs on the host, once for each distinct value that is needed."""

import math
import random
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.execution import host_calls
from gpu_encodings.plan.expressions import Expr
from gpu_encodings.plan.host_functions import HostFunction
from tests.engines.dask.test_merging import sharded
from tests.errors import refused

ROWS = 5000
k, n, word, x = map(col, ["k", "n", "word", "x"])
seen = []


@dataclass(frozen=True)
class Printing:
    """Prints its arguments, so it tells apart all that differ. It fails on `poison`."""

    poison: object = ()

    def __call__(self, arguments):
        rows = list(zip(*(each.to_pylist() for each in arguments), strict=True))
        seen.extend(rows)
        if any(row[0] == self.poison for row in rows):
            raise ZeroDivisionError
        return pa.array([None if row == (1,) else repr(row) for row in rows], pa.string())


def printed(*arguments, poison=()):
    return Expr("host_call", arguments, HostFunction("print", "Python", Printing(poison)))


def expected(*columns, rows=None):
    given = zip(*(SOURCE[name].to_pylist() for name in columns), strict=True)
    values = [None if row == (1,) else repr(row) for row in given]
    return values if rows is None else [values[at] for at in rows]


def drawn(seed=0):
    draw = random.Random(seed)
    return pa.table(
        {
            "n": range(ROWS),
            "k": draw.choices([0, 1, 2, 3, None], k=ROWS),
            "word": draw.choices(["", "ash", "é", "a longer word than a view holds"], k=ROWS),
            "rare": [f"page {draw.randrange(3000)}" if at % 9 else None for at in range(ROWS)],
            "x": draw.choices([0.0, -0.0, math.nan, 1.5, None], k=ROWS),
        }
    )


SOURCE = drawn()


@pytest.fixture
def table(device, small_partitions):
    seen.clear()
    return ge.table(SOURCE, {"rare": ge.FSST}, device)


@pytest.fixture
def on_cpu(small_partitions):
    seen.clear()
    return ge.table(SOURCE, device="cpu")


def values(query):
    return query.to_arrow()[0].to_pylist()


@pytest.mark.parametrize("names", [["word"], ["rare"], ["x", "k"]], ids=str)
def test_each_row_gets_its_own_value_in_order(table, names):
    query = table.filter(n >= 100).select(printed(*map(col, names)))
    assert values(query) == expected(*names, rows=range(100, ROWS))
    assert len(set(map(repr, seen))) == len(seen)


def test_filters_and_groups_above_it_run_on_the_device(table):
    query = table.filter(printed(k) > "(2", n < 4000).group_by(p=printed(word)).agg(n.sum())
    sums = {}
    for at, (number, text) in enumerate(zip(expected("k"), expected("word"), strict=True)):
        if at < 4000 and number is not None and number > "(2":
            sums[text] = sums.get(text, 0) + at
    assert dict(zip(*query.to_arrow().to_pydict().values(), strict=True)) == sums
    assert "Python computes print on the host, once for each distinct value" in query.explain()


@pytest.mark.parametrize("seed", range(3))
def test_it_meets_just_the_rows_that_conditions_let_through(on_cpu, seed):
    """Each form is the expression around a value, and a test of the rows that need that value."""
    draw, numbers = random.Random(seed), SOURCE["k"].to_pylist()
    late = [at for at in range(ROWS) if repr((at,)) > "(3"]

    def form():
        low = draw.randrange(4)
        above = lambda at: None if numbers[at] is None else numbers[at] > low  # noqa: E731
        return draw.choice(
            [
                (lambda e: ge.when(k > low).then(e), above),
                (lambda e: ge.when(k > low).then(False).otherwise(e), lambda at: not above(at)),
                (lambda e: ge.when(k > low).then(True).when(e).then(True), lambda r: not above(r)),
                (lambda e: (k > low).fill_null(e), lambda at: above(at) is None),
                (lambda e: (k > low) & e, lambda at: above(at) is not False),
                (lambda e: (k > low) | e, lambda at: not above(at)),
                (lambda e: ~e, lambda at: True),
            ]
        )

    for _ in range(15):
        forms = [form() for _ in range(draw.randint(1, 3))]
        ours, plain = printed(n) > "(3", ge.when(n != 1).then(n.is_in(late))
        for around, _ in forms:
            ours, plain = around(ours), around(plain)
        seen.clear()
        assert values(on_cpu.select(p=ours)) == values(on_cpu.select(p=plain))
        needed = [(at,) for at in range(ROWS) if all(test(at) for _, test in forms)]
        assert sorted(seen) == needed


def test_a_guarded_argument_raises_only_where_it_is_needed(on_cpu):
    query = on_cpu.select(ge.when(k > 0).then(printed(6 // k, poison=None)))
    assert set(values(query)) == {None, "(6,)", "(3,)", "(2,)"}
    assert len(values(on_cpu.filter(k != 2, printed(k, poison=2) > "")))
    with pytest.raises(ZeroDivisionError):
        values(on_cpu.select(printed(k, poison=2)))


def test_head_spares_it_the_later_rows(on_cpu):
    assert values(on_cpu.with_columns(p=printed(n)).select("p").head(1)) == ["(0,)"]
    assert seen == [(0,)]


def test_head_after_a_filter_asks_for_more_rows_only_as_needed(on_cpu, monkeypatch):
    monkeypatch.setattr(host_calls, "FIRST_ROWS", 8)
    assert values(on_cpu.filter(printed(n) > "(9").select(n).head(3)) == [9, 90, 91]
    assert max(seen) == (511,)
    assert values(on_cpu.filter(printed(n) == "(4999,)").select(n).head(3)) == [4999]


def test_it_may_stand_anywhere(on_cpu):
    stored = ge.table(SOURCE.append_column("p", pa.array(expected("word"))), device="cpu")
    other = ge.table({"q": ["('ash',)", "('',)"], "m": [1, 2]}, device="cpu")
    for query in [
        lambda t, p: t.sort(p, n).select(n),
        lambda t, p: t.sort(p, n, descending=True).head(5).select(n),
        lambda t, p: t.join(other, left_on=p, right_on="q").sort(n).select(n, "m"),
        lambda t, p: t.join(other, how="cross").filter(p == col("q")).sort(n).select(n),
        lambda t, p: t.group_by(k).agg(a=p.max(), b=p.n_unique()).sort(k),
        lambda t, p: t.select(a=n.sum().over(p), b=p.shift().over(k, order_by=n)),
        lambda t, p: t.filter(n < 0).agg(a=p.min()),
    ]:
        assert query(on_cpu, printed(word)).to_arrow() == query(stored, col("p")).to_arrow()


def test_it_may_read_aggregates(on_cpu):
    rows = on_cpu.filter(n < 4)
    assert values(rows.agg(printed(n.sum(), n.max() + 1))) == ["(6, 4)"]
    assert values(rows.select(printed(n.sum()).over(n > 1))) == [None, None, "(5,)", "(5,)"]


def test_categories_and_narrow_floats_arrive_as_their_values():
    ranks = pa.DictionaryArray.from_arrays([1, 0, None], ["low", "high"], ordered=True)
    table = ge.table({"c": ranks, "f": pa.array([-0.0, 0.5, 0.0], pa.float32())}, device="cpu")
    found = values(table.select(printed(col("c"), col("f"))))
    assert found == ["('high', -0.0)", "('low', 0.5)", "(None, 0.0)"]


def test_files_are_read_in_batches(tmp_path):
    pq.write_table(SOURCE, tmp_path / "t.parquet", row_group_size=500)
    files = ge.scan(tmp_path / "t.parquet", device="cpu", memory_limit=60_000)
    query = files.filter(n >= 700).select(p=printed(col("rare")), n=n)
    assert "batches" in query.explain()
    wanted = expected("rare", rows=range(700, ROWS))
    assert values(query) == wanted
    assert values(query.agg(col("p").n_unique())) == [len(set(wanted))]


def test_each_shard_calls_it(on_cpu):
    on_shards = sharded(on_cpu, [1000, 1001, 3000])
    for query in [
        on_cpu.filter(word.str.matches("^a"), printed(k) > "(2").select(printed(x)),
        on_cpu.group_by(p=printed(word)).agg(a=printed(n.sum()), b=printed(k).max()).sort("p"),
        on_cpu.agg(a=printed(n.mean(), k.n_unique())),
        on_cpu.sort(printed(col("rare")), n).head(9).select(n),
    ]:
        assert on_shards(query) == query.to_arrow()


def test_pyarrow_takes_views_and_refuses_numbers():
    table = ge.table(
        {"s": pa.array(["ab", None, "b"], pa.string_view()), "n": [1] * 3}, None, "cpu"
    )
    assert values(table.select(col("s").str.matches("^a"))) == [True, None, False]
    with refused(TypeError, r"cannot compute matches.*int64"):
        values(table.select(n.str.matches("1")))
