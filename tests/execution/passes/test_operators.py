"""Each operator gives the answer that it gives whole, within a limit that it does not fit."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import spilling
from gpu_encodings.backends.gpu.cuda import budgets
from gpu_encodings.execution import slicing
from gpu_encodings.execution.passes import merging
from gpu_encodings.plan.expressions import position
from tests.errors import refused
from tests.execution.passes.forcing import force_passes
from tests.spy import metered

ROWS = np.arange(24_000)
SCATTERED = ROWS * 7919 % len(ROWS)
SOURCE = pa.table(
    {
        "key": SCATTERED // 2 * 1_000_003,
        "value": SCATTERED * 104_729 % 2**40,
        # One key has nine rows in ten.
        "skewed": np.where(ROWS % 10, 7, SCATTERED) * 1_000_003,
        "sorted": ROWS // 3 * 1_000_003,
        "few": ROWS % 3,
        "real": pa.array(np.where(ROWS % 5, SCATTERED / 7, np.nan), mask=ROWS % 7 == 0),
        "word": pa.array([f"word {each % 5000}" for each in SCATTERED], mask=ROWS % 501 == 0),
    }
)
LIMIT = 600_000  # The table spills, and this leaves about 100 kB.


def other(table, key="key"):
    return table.filter(col("few") > 0).select(k=key, v="value")


def joined(how, key="key"):
    return lambda t: t.select("key", "value").join(
        other(t, key), None, how, left_on="key", right_on="k"
    )


def unordered(query):
    return lambda table: (built := query(table)).sort(*built.schema.names)


IN_ANY_ORDER = {
    "group-by": lambda t: t.group_by("key").agg(col("value").sum()),
    "skewed group-by": lambda t: t.group_by("skewed").agg(col("value").sum()),
    "sorted group-by": lambda t: t.group_by("sorted").agg(col("value").sum()),
    "group-by of strings": lambda t: t.group_by("word", "real").agg(col("value").mean()),
    "first rows": lambda t: t.group_by("key").agg(position().min()).select("key"),
    "n_unique": lambda t: t.agg(col("key").n_unique()),
    "n_unique of few keys": lambda t: t.group_by("few").agg(col("real").n_unique(), ge.len()),
    "variance": lambda t: t.agg(col("key").n_unique(), (col("few") + 1e15).var().round(6)),
    "quantiles": lambda t: t.group_by("key").agg(col("value").median(), col("few").first()),
    "one quantile": lambda t: t.agg(col("value").median()),
    **{f"{how} join": joined(how) for how in ("inner", "left", "semi", "anti", "full")},
    "skewed join": joined("inner", "skewed"),
    "join of strings": lambda t: t.select("word").join(
        t.select("word", "few").head(6000), on="word", how="left", nulls_equal=True
    ),
    "pairs": lambda t: joined("inner")(t).group_by("v").agg(col("value").sum()),
    "two joins": lambda t: (
        joined("left")(t)
        .join(t.select(v="value", w="few"), on="v")
        .join(t.head(3).select(w="few", x="key"), on="w")
        .group_by("x")
        .agg(
            col("value").sum(),
            col("key").n_unique(),
            (col("w") + col("v") % 3 + 1e15).var().round(6),
        )
    ),
    "shared rows": lambda t: (rows := t.filter(col("few") > 0).select("key", "value")).join(
        rows.group_by("key").agg(col("value").max()), on="key"
    ),
}
IN_ORDER = {
    "sort": lambda t: t.select("key", "value").sort("key"),
    "skewed sort": lambda t: t.select("skewed", "value").sort("skewed", descending=True),
    "sort with nulls": lambda t: t.sort("real", "word", descending=[True, False]),
    "sort of strings": lambda t: t.select("word", "key").sort("word"),
    "top-k": lambda t: t.select("key", "value").sort("key").head(15_000),
    "head": lambda t: t.filter(col("few") > 0).select("key", "value").head(15_000),
    "window": lambda t: t.select("key", running=col("value").cum_sum().over("key")),
    "skewed window": lambda t: t.select(rank=col("value").rank("ordinal").over("skewed")),
    "one partition": lambda t: t.select(running=col("value").cum_sum()),
    "unique": lambda t: t.select("key", "value").unique("key", keep="last", maintain_order=True),
    "union": lambda t: ge.concat([other(t), other(t, "skewed")]),
}
QUERIES = {name: unordered(query) for name, query in IN_ANY_ORDER.items()} | IN_ORDER


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("passes") / "source.parquet"
    pq.write_table(SOURCE, path, row_group_size=4096)
    return path


@pytest.fixture(scope="module")
def whole():
    return ge.table(SOURCE, device="cpu")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Plain columns share their kernels with the rows that passes store."""
    path = tmp_path_factory.mktemp("passes") / "source.arrow"
    ge.table(SOURCE, dict.fromkeys(SOURCE.column_names, ge.Plain), "cpu").save(path)
    return path


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(slicing, "LEAST_ROWS", 2048)
    monkeypatch.setattr(merging, "HOST_ROWS", 2048)
    monkeypatch.setattr(spilling, "SMALL_BYTES", 256)


def assert_same(found, expected):
    """NaN is equal to NaN."""
    assert found.schema.types == expected.schema.types
    assert str(found.to_pydict()) == str(expected.to_pydict())


OVER_FILES = "first rows", "variance", "left join", "pairs", "top-k", "head", "window", "union"


@pytest.mark.parametrize(
    ("source", "name"), [*(("table", n) for n in QUERIES), *(("files", n) for n in OVER_FILES)]
)
def test_passes_give_the_same_rows(whole, path, monkeypatch, source, name):
    expected = QUERIES[name](whole).to_arrow()
    table = whole if source == "table" else ge.scan(path, device="cpu", memory_limit=LIMIT)
    force_passes(monkeypatch, 4096)
    assert_same(QUERIES[name](table).to_arrow(), expected)


@pytest.mark.host_subset("name", one_in=7)
@pytest.mark.parametrize("name", QUERIES)
def test_an_operator_keeps_to_the_limit(kernel_device, whole, saved, name):
    with metered(kernel_device) as memory:
        table = ge.read(saved, device=kernel_device, memory_limit=LIMIT)
        found = QUERIES[name](table).to_arrow()
    assert memory.peak <= LIMIT
    assert_same(found, QUERIES[name](whole).to_arrow())


def test_an_aggregate_takes_the_shares_of_a_join_unwritten(monkeypatch):
    table = ge.table({"k": np.arange(6000) % 300}, device="cpu")
    force_passes(monkeypatch, 4096)
    monkeypatch.setattr(budgets, "host_bytes", lambda: 400_000)  # The pairs would take 960 kB.
    assert table.join(table, "k").agg(col("k").sum()).to_arrow()[0][0].as_py() == 400 * 299 * 150


def test_a_sort_in_passes_names_a_key_that_it_cannot_sort(monkeypatch):
    table = ge.table({"tags": [[n] for n in range(300)]}, device="cpu")
    force_passes(monkeypatch, 100)
    with refused(TypeError, "column 'tags' has type list"):
        table.sort("tags").to_arrow()


FEW = ["group-by", "inner join", "sort", "window"]


@pytest.mark.host_subset("name", one_in=4)
@pytest.mark.parametrize("name", FEW)
def test_an_operator_keeps_to_the_limit_of_a_scan(kernel_device, whole, path, name):
    with metered(kernel_device) as memory:
        found = QUERIES[name](ge.scan(path, device=kernel_device, memory_limit=200_000)).to_arrow()
    assert memory.peak <= 200_000
    assert_same(found, QUERIES[name](whole).to_arrow())


@pytest.mark.parametrize("name", FEW)
def test_an_operator_that_meets_a_full_device_goes_on(kernel_device, whole, saved, name):
    table = ge.read(saved, device=kernel_device)
    with metered(kernel_device, 300_000):
        found = QUERIES[name](table).collect()
    assert_same(found.to_arrow(), QUERIES[name](whole).to_arrow())


def test_a_full_device_warns_when_the_host_sorts(kernel_device, whole, saved):
    query, table = QUERIES["one quantile"], ge.read(saved, device=kernel_device)
    with metered(kernel_device, 100_000), pytest.warns(UserWarning, match="to sort 24,000 keys"):
        found = query(table).to_arrow()
    assert_same(found, query(whole).to_arrow())


def test_without_the_limit_they_would_take_more(kernel_device, saved):
    table = ge.read(saved, device=kernel_device)
    for name in FEW:
        with metered(kernel_device) as memory:
            QUERIES[name](table).to_arrow()
        assert memory.peak > 300_000, name


def test_even_keys_take_passes_that_fit(kernel_device, saved, monkeypatch):
    monkeypatch.setattr(slicing, "LEAST_ROWS", 1024)
    table = ge.read(saved, ["key", "value", "few"], kernel_device, 900_000)
    for name, split in ("group-by", "hash of key"), ("sort", "range of key"):
        text = QUERIES[name](table).explain()
        assert re.search(rf"\n  \d+ passes, by a {split}\n", text), text
        assert "still do not fit" not in text
    text = joined("inner")(table).explain()
    assert re.search(
        r"table: in up to \d+ pass\(es\), by a hash of its keys, of 16,000 rows", text
    ), text
    assert "memory_limit leaves" in text
    assert "sorted by the host" in QUERIES["one quantile"](table).explain()


@pytest.mark.parametrize("key", [col("key"), col("value") % 4001], ids=["passes", "few groups"])
def test_a_kept_result_keeps_to_the_limit_too(kernel_device, whole, saved, key):
    def query(table):
        return table.group_by(key=key).agg(col("value").sum())

    with metered(kernel_device) as memory:
        groups = query(ge.read(saved, device=kernel_device, memory_limit=40_000)).collect()
        assert memory.live < 40_000 < groups.nbytes
        found = groups.sort("key").to_arrow()
    assert memory.peak <= 40_000
    assert found == query(whole).sort("key").to_arrow()


def test_work_outside_a_query_keeps_to_the_limit(kernel_device, whole, saved):
    indices = ge.array(SCATTERED, ge.Plain, kernel_device)
    with metered(kernel_device) as memory:
        table = ge.read(saved, ["key", "value"], kernel_device, 100_000)
        assert table.take(indices).to_arrow() == SOURCE.select(["key", "value"]).take(SCATTERED)
        assert ((table["key"] + 1) * 2).to_arrow() == ((whole["key"] + 1) * 2).to_arrow()
    assert memory.peak <= 100_000


def test_a_host_function_keeps_to_the_limit(kernel_device, whole, saved):
    text = "select reverse(word) from t"
    with metered(kernel_device) as memory:
        table = ge.read(saved, device=kernel_device, memory_limit=LIMIT)
        found = ge.sql(text, {"t": table})
    assert memory.peak <= LIMIT
    assert found == ge.sql(text, {"t": whole})


@pytest.mark.parametrize("name", ["group-by", "one quantile"])
def test_what_the_host_cannot_hold_either_is_an_error(kernel_device, whole, saved, name):
    table = ge.read(saved, device=kernel_device, memory_limit=LIMIT)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budgets, "host_bytes", lambda: 100_000)
        with refused(MemoryError, r"needs at least [\d,]+ bytes .* may use 50,000"):
            QUERIES[name](table).to_arrow()
    assert_same(QUERIES[name](table).to_arrow(), QUERIES[name](whole).to_arrow())
