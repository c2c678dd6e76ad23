"""Sort, head, top-k and with_columns, and the work that they avoid."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.execution import ordering, stage_runner
from gpu_encodings.testing import oracle, pools
from gpu_encodings.testing.oracle import assert_rows
from tests.errors import refused
from tests.execution.queries.groups import table_of
from tests.spy import watching

pytestmark = pytest.mark.usefixtures("small_partitions")
ROWS = 2500
IN_KERNELS = ("bool", "int64", "float64", "full_decimal", "string")


def load(names, device, encoding=ge.Plain, null_share=0.1):
    columns = {"row": (list(range(ROWS)), pa.int64())}
    for seed, name in enumerate(names):
        kind, pool = pools.TYPES[name]
        columns[name] = pools.draw_rows(pool, ROWS, seed, null_share), kind
    return table_of(columns, device, dict.fromkeys(names, encoding)), columns


def order_of(columns, names, descending):
    order = list(range(ROWS))
    for name, down in reversed(list(zip(names, descending, strict=True))):
        keys = list(map(oracle.key, columns[name][0]))
        present = sorted((r for r in order if keys[r]), key=keys.__getitem__, reverse=down)
        order = present + [row for row in order if not keys[row]]
    return order


@pytest.fixture
def sorted_lengths(monkeypatch, unrehearsed):
    """Gives top-k a threshold in a small table, and records how many rows each sort is given."""
    lengths, order = [], stage_runner._sorted
    monkeypatch.setattr(ordering, "LEAST_SHARES", 32)
    monkeypatch.setattr(ordering, "LEAST_SAMPLED", 800)
    monkeypatch.setattr(
        stage_runner, "_sorted", lambda *args: lengths.append(args[-1].length) or order(*args)
    )
    return lengths


@pytest.mark.usefixtures("sorted_lengths")
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("encoding", [ge.Plain, ge.Dictionary])
@pytest.mark.parametrize("name", pools.TYPES)
@pytest.mark.host_subset("name", "encoding", "descending", one_in=2)
def test_sort_and_top_k_are_stable_with_nulls_last(device, name, encoding, descending):
    if device != "cpu" and name not in (IN_KERNELS if encoding is ge.Plain else ["string"]):
        pytest.skip("the kernels are those of another type")
    table, columns = load([name], device, encoding)
    order, query = order_of(columns, [name], [descending]), table.sort(name, descending=descending)
    for rows, result in [(order, query.to_arrow()), (order[:40], query.head(40).to_arrow())]:
        assert_rows(result["row"], rows)
        assert_rows(result[name], oracle.taken(columns[name][0], rows), columns[name][1])


@pytest.mark.parametrize("descending", [[False, True, False], [True, False, True]])
@pytest.mark.parametrize("names", [("bool", "int8", "date32"), ("flag", "float64", "binary")])
@pytest.mark.host_subset("names", "descending", one_in=2)
def test_each_key_has_its_own_direction(device, names, descending):
    table, columns = load(names, device)
    result = table.sort(*names, descending=descending).to_arrow()
    assert_rows(result["row"], order_of(columns, names, descending))


def test_top_k_sorts_few_rows(device, sorted_lengths, monkeypatch):
    monkeypatch.setattr(ordering, "LEAST_SAMPLED", ROWS)
    table, _ = load([], device)
    result = table.filter(col("row") % 2 == 0).sort(-col("row")).head(3).to_arrow()
    assert_rows(result["row"], [2498, 2496, 2494])
    assert max(sorted_lengths) < ROWS // 4


@pytest.mark.usefixtures("sorted_lengths")
@pytest.mark.parametrize("count", [0, 1, 300, ROWS + 1])
@pytest.mark.parametrize("null_share", [0.1, 0.9, 1])
def test_top_k_reaches_into_ties_and_nulls(device, null_share, count):
    table, columns = load(["bool", "int8"], device, null_share=null_share)
    result = table.sort("bool", "int8", descending=[True, False]).head(count).to_arrow()
    assert_rows(result["row"], order_of(columns, ["bool", "int8"], [True, False])[:count])


def wide_table(device, columns):
    rows = np.arange(ROWS)
    source = {
        "key": pa.array(rows * 7919 % 101, mask=rows % 13 == 0),
        "list": rows[:, None].tolist(),
    }
    source |= {f"n{number}": rows * 3 % 97 + number for number in range(columns)}
    source = pa.table(source | {"text": rows.astype(str)})
    return ge.table(source, dict.fromkeys(source.column_names, ge.Plain), device), source


@pytest.mark.usefixtures("sorted_lengths")
@pytest.mark.parametrize(("least", "count"), [(9, 0), (9, 7), (9, ROWS), (96, 7), (97, 7)])
def test_top_k_of_wide_rows_is_the_head_of_their_sort(device, least, count):
    table, source = (each.slice(1030) for each in wide_table(device, 6))
    query = table.with_columns((col("n1") + col("n2")).alias("n2")).filter(col("n0") >= least)
    found = query.sort(col("key") * 2, descending=True).head(count).to_arrow()
    expected = source.set_column(4, "n2", pc.add(source["n1"], source["n2"]))
    expected = expected.filter(pc.field("n0") >= least).sort_by([("key", "descending")])[:count]
    assert found == expected


@pytest.mark.usefixtures("sorted_lengths")
def test_top_k_reads_nothing_of_the_tiles_that_are_not_in_its_sample(kernel_device):
    table, _ = wide_table(kernel_device, 1)
    with watching(kernel_device) as calls:
        table.filter(col("text").str.contains("1")).sort("key").head(3).to_arrow()
    sampling = [
        source for source in calls.sources if "rows.position(" in source and "Min" in source
    ]
    assert sampling
    for source in sampling:
        assert source.index("if (!rows.any(keep)) return;") < source.index("rows.read(")


def test_top_k_compiles_nothing_for_more_columns_to_carry(kernel_device, sorted_lengths):
    sources = []
    for columns in (6, 30):
        with watching(kernel_device) as calls:
            wide_table(kernel_device, columns)[0].sort("key").head(3).to_arrow()
        sources.append(calls.sources)
    assert sources[0] == sources[1]


@pytest.mark.parametrize("null_share", [0, 0.4, 1])
def test_the_top_rows_of_every_type_take_one_launch_for_each_reader(kernel_device, null_share):
    names = list(pools.TYPES)
    table, columns = load(names, kernel_device, null_share=null_share)
    table = table.slice(1030).with_columns(*(col(name).alias(f"{name} again") for name in names))
    with watching(kernel_device) as calls:
        found = table.sort("row", descending=True).head(7).to_arrow()
    for name in names:
        for each in name, f"{name} again":
            assert found[each].type == columns[name][1]
            assert_rows(found[each], columns[name][0][:-8:-1])
    assert 0 < calls.names.count("ge_fetch_rows") < len(names)


def test_the_top_rows_come_from_any_partition_and_encoding(kernel_device):
    rows = np.arange(ROWS)
    words = pa.array([f"word {row % 41} of many" for row in rows], mask=rows % 3 == 0)
    source = {
        "key": rows * 7919 % 101,
        "drifting": pa.array(
            np.where(rows < 1024, 5, rows**3), mask=(rows > 2048) & (rows % 2 > 0)
        ),
        "coded": words,
        "symbols": words,
        "ranked": pa.DictionaryArray.from_arrays(
            pa.array(rows % 3, mask=rows % 5 == 0), ["b", "c", "a"], ordered=True
        ),
        "nested": rows[:, None].tolist(),
    }
    trees = {"coded": ge.Dictionary, "symbols": ge.FSST}
    on_device, on_cpu = (ge.table(source, trees, each) for each in (kernel_device, "cpu"))
    with watching(kernel_device) as calls:
        found = on_device.sort("key").head(60).to_arrow()
    assert "ge_fetch_rows" in calls.names
    assert found == on_cpu.sort("key").head(60).to_arrow()


def test_head_reads_further_until_it_has_enough(device, monkeypatch):
    monkeypatch.setattr(ordering, "FIRST_ROWS", 10)
    table, _ = load([], device)
    rare = table.filter(col("row") % 1000 == 7)
    for count in (0, 1, 2, 5):
        assert_rows(rare.head(count).to_arrow()["row"], [7, 1007, 2007][:count])
    assert_rows(table.head(9).filter(col("row") % 1000 == 7).to_arrow()["row"], [7])


def test_bad_arguments_to_sort_and_head_are_refused():
    table = ge.table({"x": [1], "nested": pa.array([[1]])}, device="cpu")
    with refused(ValueError, "descending"):
        table.sort("x", descending=[True, False])
    with refused(TypeError, "'nested'"):
        table.sort("nested").to_arrow()
    with pytest.raises(ge.Error):
        table.head(-1)


def test_sort_carries_nested_columns_and_metadata(device):
    data = pa.table({"x": [2, None, 1], "nested": [[2], [], None]}, metadata={"from": "here"})
    result = ge.table(data, device=device).sort("x").to_arrow()
    assert result.equals(data.take([2, 0, 1]), check_metadata=True)


@pytest.mark.parametrize("is_coded", [False, True])
@pytest.mark.parametrize("nested", ["list", "struct"])
def test_a_result_without_rows_may_have_runs_in_a_nested_column(nested, is_coded):
    runs = pc.run_end_encode(pa.array([1, 1, 2]))
    if is_coded:
        runs = pa.DictionaryArray.from_arrays([0, 1, 2], pa.StructArray.from_arrays([runs], ["a"]))
    columns = {
        "list": pa.ListArray.from_arrays([0, 1, 2, 3], runs),
        "struct": pa.StructArray.from_arrays([runs], ["runs"]),
    }
    source = pa.table({"x": [1, 2, 3], "nested": columns[nested]})
    found = ge.table(source, device="cpu").filter(col("x") > 9).to_arrow()
    found.validate(full=True)
    assert (len(found), found.schema) == (0, source.schema)


def test_with_columns_replaces_in_place_and_reads_the_old_values(device):
    table = ge.table({"a": [1, 2], "b": [10, None]}, device=device)
    query = table.with_columns(col("b").alias("a"), (col("a") + 1).alias("c"))
    result = query.with_columns((col("a") + col("c")).alias("d")).filter(col("c") > 0).to_arrow()
    assert list(result.to_pydict().items()) == [
        ("a", [10, None]),
        ("b", [10, None]),
        ("c", [2, 3]),
        ("d", [12, None]),
    ]


@pytest.mark.parametrize(("low", "high"), [(2047, 2048), (0, 5), (4096, 9000), (7000, 8000)])
def test_pruned_partitions_hold_no_row_that_is_wanted(device, low, high):
    rows = [None if row % 97 == 3 else row for row in range(6500)]
    table = table_of({"x": (rows, pa.int64())}, device).slice(2)
    inside, present = col("x").between(low, high), [row for row in rows[2:] if row is not None]
    wanted = [row for row in present if low <= row <= high]
    assert_rows(table.filter(inside).to_arrow()["x"], wanted)
    assert_rows(table.filter(~inside).agg(ge.len()).to_arrow()[0], [len(present) - len(wanted)])
    groups = table.filter(inside).group_by(col("x") % 2).agg(col("x").sum()).to_arrow()
    assert sum(groups[1].to_pylist()) == sum(wanted)


def test_explain_shows_the_shortcuts(kernel_device):
    table, _ = load(["string"], kernel_device, ge.Dictionary)
    text = (
        table.filter((col("row") > 5) & col("string").str.contains("a"))
        .group_by("string")
        .agg(ge.len().alias("n"))
        .sort("n", descending=True)
        .head(3)
        .explain()
    )
    for fact in (
        "a function of string is evaluated once for each distinct value",
        "dense keys",
        "codes of string",
        "partitions are pruned by row",
        "GroupByPolicy",
        "then sort n descending",
        "top-k",
    ):
        assert fact in text
