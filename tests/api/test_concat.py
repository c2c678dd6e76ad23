import pickle
import random
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import spilling
from gpu_encodings.execution import canonical
from gpu_encodings.execution.factoring import factored
from gpu_encodings.execution.loading import appending, partitioning
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from tests.errors import refused
from tests.spy import metered
from tests.targets import skip_without_nvcomp


@pytest.fixture
def scaled_down(monkeypatch):
    """A few thousand rows are then enough to be shared, cut and merged."""
    monkeypatch.setattr(appending, "SETTLED_ROWS", 4096)
    monkeypatch.setattr(appending, "FEW_ROWS", 1024)
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 6144)


def rows(start, stop):
    ids = np.arange(start, stop)
    return pa.table(
        {
            "id": ids * 3,
            "number": pa.array(ids * 7919 % 1000, mask=ids % 17 == 0),
            "run": ids // 100,
            "real": ids * 7919 % 1000 / 4,
            "word": pa.array([f"word {i * i % 23}" for i in ids], pa.string(), ids % 29 == 0),
            "text": pa.array([f"row number {i}" for i in ids], pa.string()),
            "fixed": pa.array([f"{i % 977:03}" for i in ids], pa.string()),
            "flag": pa.array(ids % 3 == 0, mask=ids % 5 == 0),
            "list": pa.array([[i] for i in ids.tolist()], pa.list_(pa.int64())),
        }
    )


def partitions(table, name):
    return table[name]._column.partitions


ENCODED = [
    ("id", ge.Delta),
    ("number", ge.BitPacked),
    ("id", ge.Sequence),
    ("run", ge.RunEnd),
    ("number", ge.FrameOfReference),
    ("word", ge.Dictionary),
    ("number", ge.ZigZag),
    ("text", ge.FSST),
    ("id", ge.TileFrame),
    ("fixed", ge.Plain),
    ("real", ge.ALP),
    ("text", ge.Zstd),
    ("flag", ge.Sparse),
    ("flag", ge.Plain),
    ("word", ge.RunEnd),
]


@pytest.mark.usefixtures("scaled_down")
@pytest.mark.host_subset("encoding", one_in=4)
@pytest.mark.parametrize(("name", "encoding"), ENCODED)
def test_a_cut_partition_reads_like_any_other_and_keeps_its_encoding(
    name, encoding, device, tmp_path
):
    if encoding is ge.Zstd:
        skip_without_nvcomp(device)
    whole = rows(0, 10_600).select([name])
    parts = [whole[:5000], whole[5000:10_500], whole[10_500:]]
    table = ge.concat([ge.table(part, {name: encoding}, "cpu").to_device(device) for part in parts])
    assert table.to_arrow() == whole
    table.save(tmp_path / "saved.arrow")
    for each in (table, ge.read(tmp_path / "saved.arrow", device="cpu")):
        trees = each.describe()["tree"][0].as_py().split(" | ")
        assert {tree.partition("(")[0] for tree in trees} == {encoding.__name__}
    assert each.to_arrow() == whole
    forms = (part.slice(0, 4096).to_arrow(encoded=True) for part in (table, each))
    assert len({form.schema.types[0] for form in forms}) == 1
    value = whole[name][4094]
    assert len(table.filter(col(name) == value).collect()) == whole[name].to_pylist().count(
        value.as_py()
    )


@pytest.mark.usefixtures("scaled_down")
@pytest.mark.parametrize("seed", range(12))
def test_any_slices_end_to_end_are_their_rows(seed, tmp_path):
    draw, source = random.Random(seed), rows(0, 14_000)
    forced = dict(draw.sample(ENCODED, seed % 4))
    loaded = ge.table(source, forced, "cpu")

    def part():
        start = draw.choice([0, 0, 1024, 6144, draw.randrange(7000)])
        length = draw.choice([0, 1, 900, 2048, 6144, 7000, draw.randrange(7000)])
        expected, view = source.slice(start, length), loaded.slice(start, length)
        make = [
            lambda: view,
            lambda: ge.table(expected, forced, "cpu"),
            lambda: view.filter(col("id") >= 0).collect(),
        ]
        return draw.choice(make)(), expected

    table, expected = part()
    for _ in range(3):
        more = [part() for _ in range(draw.choice([1, 2]))]
        more.insert(draw.choice([0, 0, 1]), (table, expected))
        table, expected = ge.concat(t for t, _ in more), pa.concat_tables(e for _, e in more)
    assert table.to_arrow() == expected
    assert ge.table(table.to_arrow(encoded=True), device="cpu").to_arrow() == expected
    table.save(tmp_path / "saved.arrow")
    assert ge.read(tmp_path / "saved.arrow", device="cpu").to_arrow() == expected
    picked = draw.sample(range(len(expected)), min(len(expected), 50))
    assert table.take(picked).to_arrow() == expected.take(pa.array(picked, pa.int64()))
    for key in ("word", "run", "id"):
        totals = [
            each.group_by(key).agg(col("number").sum(), col("real").max()).sort(key).to_arrow()
            for each in (table, ge.table(expected, device="cpu"))
        ]
        assert totals[0] == totals[1]


@pytest.mark.usefixtures("scaled_down")
@pytest.mark.parametrize("run", [100, 128])
@pytest.mark.parametrize("step", [0, 1])
def test_runs_end_at_a_cut_only_if_their_values_do(run, step, device):
    """The first table's own runs go on past its slice, or end just there."""
    keys = np.arange(6000) // run
    later = keys[:5000] + keys[4095] + step
    first, second = (ge.table({"k": k}, {"k": ge.RunEnd}, device) for k in (keys, later))
    both = ge.concat([first.slice(0, 4096), second])["k"]
    found = [each.to_arrow().to_pylist() for each in ge.reduce_by_key(both, both, "count")]
    expected = np.unique(np.concatenate([keys[:4096], later]), return_counts=True)
    assert found == [each.tolist() for each in expected]


@pytest.mark.usefixtures("scaled_down")
def test_many_strings_of_a_dictionary_are_moved_as_codes(device, monkeypatch):
    source = rows(0, 9000).select(["word"])
    table = ge.table(source, device="cpu").to_device(device)
    decoded, to_arrow = [], canonical.to_arrow
    with monkeypatch.context() as patch:
        patch.setattr(
            canonical, "to_arrow", lambda *given: decoded.append(given[0]) or to_arrow(*given)
        )
        both = ge.concat([table.slice(0, 100), table])
    assert sum(each.length for each in decoded if each.type == pa.string()) == 1024
    assert both.to_arrow() == pa.concat_tables([source[:100], source])
    expected = both["word"].to_arrow().to_pylist().count("word 4")
    assert len(both.filter(word="word 4").collect()) == expected


def test_an_append_encodes_only_the_new_rows_and_a_tile(device, monkeypatch):
    ids = np.arange(300_500)
    old = ge.table({"id": ids}, {"id": ge.BitPacked}, "cpu").to_device(device)
    new = ge.table({"id": ids[:900]}, device="cpu").to_device(device)
    counts, from_arrow = [], ColumnLoader.from_arrow
    monkeypatch.setattr(
        ColumnLoader,
        "from_arrow",
        lambda *given: counts.append(len(given[1])) or from_arrow(*given),
    )
    both = ge.concat([old, new])
    assert counts == [300_500 % 1024 + 900]
    assert both.nbytes < old.nbytes + 8000
    assert (len(old), len(both)) == (300_500, 301_400)


def test_tables_of_whole_tiles_share_every_partition():
    one, other = (ge.table({"id": np.arange(n, n + 16384)}, device="cpu") for n in (0, 5))
    assert partitions(ge.concat([one, other]), "id") == [
        *partitions(one, "id"),
        *partitions(other, "id"),
    ]


def test_many_appends_leave_few_partitions_that_keep_the_shortcuts(monkeypatch):
    whole = rows(0, 190_500).select(["id", "word"])
    table = ge.table(whole[:40_500], device="cpu")
    counts, from_arrow = [], ColumnLoader.from_arrow
    small = [ge.table(whole[at : at + 1500], device="cpu") for at in range(40_500, 190_500, 1500)]
    monkeypatch.setattr(
        ColumnLoader,
        "from_arrow",
        lambda *given: counts.append(len(given[1])) or from_arrow(*given),
    )
    for part in small:
        table = ge.concat([table, part])
        assert len(partitions(table, "id")) <= 4
        assert table["id"]._column.signature.rising
    assert factored(table["word"]._column, table._batch.backend)
    assert sum(counts) / 2 < 10 * len(whole)
    assert table.to_arrow() == whole


@pytest.mark.usefixtures("scaled_down")
@pytest.mark.parametrize("encoding", [ge.Plain, ge.Dictionary, ge.FSST])
def test_rows_that_a_slice_left_out_are_not_saved_or_exported(encoding, tmp_path):
    kept = [f"kept {i % 50}" for i in range(13_000)]
    source = ge.table({"s": ["SECRETXY"] * 300 + kept + ["SECRETXY"] * 300}, {"s": encoding}, "cpu")
    table = ge.concat([source.slice(300, 13_000), source.slice(300, 13_000)])
    table.save(tmp_path / "saved.arrow")
    exported = pickle.dumps(table.to_arrow(encoded=True))
    assert b"SECR" not in (tmp_path / "saved.arrow").read_bytes() + exported


UNLIKE = {
    "integers": (pa.array([-1], pa.int8()), pa.array([200], pa.uint8()), pa.int16()),
    "strings": (pa.array(["a"]), pa.array(["b"], pa.string_view()), pa.large_string()),
    "bytes": (pa.array([b"a", None], pa.binary(1)), pa.array([b"bc"]), pa.large_binary()),
    "nulls": (pa.nulls(2), pa.array([1.5]), pa.float64()),
    "units": (
        pa.array([datetime(2020, 1, 1)], pa.timestamp("s")),
        pa.array([datetime(2021, 1, 1)], pa.timestamp("us")),
        pa.timestamp("us"),
    ),
    "decimals": (
        pa.array([Decimal("1.5")], pa.decimal32(5, 1)),
        pa.array([Decimal("2.5")], pa.decimal128(5, 1)),
        pa.decimal128(5, 1),
    ),
}


@pytest.mark.usefixtures("scaled_down")
@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize(("one", "other", "common"), UNLIKE.values(), ids=UNLIKE)
def test_columns_that_are_held_differently_get_a_common_type(one, other, common, is_lazy):
    one = pa.concat_arrays([one] * 5000)
    first, second = (ge.table({"x": each}, device="cpu") for each in (one, other))
    both = ge.concat([first, second.select("x") if is_lazy else second])
    assert both.schema.types == [common]
    assert both.to_arrow()["x"] == pa.chunked_array([one.cast(common), other.cast(common)])


@pytest.mark.usefixtures("scaled_down")
@pytest.mark.parametrize("fewer", [["low", "mid"], ["low", "high"]])
def test_ordered_categories_are_merged(fewer):
    def levels(names):
        values = pd.Categorical(names * 2500, names, ordered=True)
        return ge.table(pd.DataFrame({"level": values}), device="cpu")

    both = ge.concat([levels(fewer), levels(["low", "mid", "high"])])
    assert both["level"].to_arrow().to_pylist() == fewer * 2500 + ["low", "mid", "high"] * 2500
    assert both["level"].max().as_py() == "high"
    with refused(ValueError, "give every part the same categories"):
        ge.concat([both, levels(["high", "low"])])


def enums(names):
    """The last of these categories, alone and inside other types."""
    kind, last = pl.Enum(names), names[-1]
    columns = {"alone": [last], "list": [[last]], "struct": [{"x": last}]}
    types = {"alone": kind, "list": pl.List(kind), "struct": pl.Struct({"x": kind})}
    return ge.table(pl.DataFrame(columns, types), device="cpu")


def test_polars_is_not_told_of_only_the_first_table_s_categories():
    both = ge.concat([enums(["a", "b"]), enums(["a", "b", "c"])])
    for frame in pl.DataFrame(both), both.to_polars():
        assert frame.rows() == [(last, [last], {"x": last}) for last in "bc"]
    levels = pd.DataFrame({"alone": pd.Categorical(["c"], ["a", "b", "c"], ordered=True)})
    both = ge.concat([enums(["a", "b"]).select("alone").collect(), ge.table(levels, device="cpu")])
    assert pl.DataFrame(both).rows() == [("b",), ("c",)]


@pytest.mark.parametrize("name", ["alone", "list", "struct"])
def test_queries_must_have_the_same_categories(name):
    two, three = enums(["a", "b"]).select(name), enums(["a", "b", "c"]).select(name)
    assert ge.concat([two, two]).to_polars().equals(pl.concat([two.to_polars()] * 2))
    with refused(TypeError, rf"column '{name}'.*collect\(\) the queries first"):
        ge.concat([two, three])


def device_bytes(table):
    return table.nbytes - sum(table.describe()["host_bytes"].to_pylist())


@pytest.fixture
def limited(kernel_device, tmp_path, monkeypatch):
    """Loads 240 kB within a limit."""
    monkeypatch.setattr(spilling, "SMALL_BYTES", 256)
    source = pa.table({"x": np.random.default_rng(0).random(30_000)})
    ge.table(source, device="cpu").save(tmp_path / "a")
    return lambda limit: ge.read(tmp_path / "a", device=kernel_device, memory_limit=limit)


@pytest.mark.usefixtures("scaled_down")
def test_appended_rows_count_toward_a_memory_limit(limited):
    table, more = limited(400_000), limited(None)
    whole = table.to_arrow()
    for start, length in (0, 720), (0, 10_240), (0, 30_000), (5, 900):
        table = ge.concat([table, more.slice(start, length)])
        whole = pa.concat_tables([whole, whole.slice(start, length)])
        assert 240_000 < device_bytes(table) < 360_000
        assert device_bytes(table) + table["x"]._column.room == pytest.approx(400_000, abs=2000)
    assert table.to_arrow() == whole


@pytest.mark.usefixtures("scaled_down")
def test_spilled_rows_that_are_encoded_again_stay_within_their_limits(limited, kernel_device):
    with metered(kernel_device) as memory:
        both = ge.concat([limited(60_000), limited(60_000)])
    assert memory.peak <= 120_000
    assert both.to_arrow() == pa.concat_tables([limited(None).to_arrow()] * 2)


def test_metadata_is_the_first_one_s_and_stays_true():
    frame = pd.DataFrame({"n": pd.array([1, None], "Int8")}, pd.RangeIndex(5, 7))
    table = ge.table(frame, device="cpu")
    assert ge.concat([table, table]).to_pandas().equals(pd.concat([frame] * 2, ignore_index=True))
    wider = ge.concat([table, ge.table({"n": [1000]}, device="cpu")])
    assert wider.to_pandas()["n"].max() == 1000


def test_queries_come_in_order_and_are_matched_by_name(device):
    source = rows(0, 3000).select(["number", "word", "list"])
    table = ge.table(source, device=device)
    query = ge.concat([table.filter(col("number") < 9), table.select("list", "word", "number")])
    frame = pl.DataFrame(source)
    expected = pl.concat([frame.filter(pl.col("number") < 9), frame])
    assert isinstance(query, ge.Query)
    assert query.to_polars().equals(expected)


def test_many_queries_and_scans_can_be_aggregated(tmp_path):
    table = ge.table({"n": [1, 2, 3]}, device="cpu")
    table.write_parquet(tmp_path / "n.parquet")
    parts = [table.filter(n=2)] * 40 + [ge.scan(tmp_path / "n.parquet", device="cpu"), table]
    assert ge.concat(parts).agg(total=col("n").sum()).to_arrow()["total"].to_pylist() == [92]


@pytest.mark.parametrize(
    ("items", "builtin", "match"),
    [
        (lambda t: t, TypeError, r"concat\(\[a, b\]\)"),
        (lambda t: [], ValueError, "at least one"),
        (lambda t: [t, t.to_arrow()], TypeError, "load it with ge.table"),
        (lambda t: [t, t.drop("b")], ValueError, "only some have 'b'"),
        (lambda t: [t.drop("b"), t], ValueError, "only some have 'b'"),
        (lambda t: [t, t.select("a", b=col("b") / 2)], TypeError, "'b' of double after int64"),
    ],
)
def test_a_mistake_is_refused_at_the_call(items, builtin, match):
    with refused(builtin, match):
        ge.concat(items(ge.table({"a": [1], "b": [2]}, device="cpu")))


def test_tables_on_two_devices_are_refused(kernel_device):
    table = ge.table({"a": [1]}, device="cpu")
    with refused(ValueError, "move one with to_device"):
        ge.concat([table, table.to_device(kernel_device)])
