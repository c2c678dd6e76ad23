"""What `ge.array` and `ge.table` accept."""

import array as stdlib_array
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.testing import oracle, pools
from gpu_encodings.testing.oracle import assert_rows
from tests.errors import refused


class Offering:
    """Another library's object, which has only the named methods."""

    def __init__(self, source, *names):
        for name in names:
            setattr(self, name, getattr(source, name))


def loaded(values, encoding=None):
    return ge.array(values, encoding, "cpu").to_arrow()


@pytest.mark.parametrize(
    "values",
    [
        [1, None, -3],
        [0.5, None],
        [True, None],
        ["é", "", None],
        [b"\0"],
        [Decimal("1.50"), Decimal("-200.25")],
        [date(1994, 1, 1)],
        [datetime(2020, 1, 1, tzinfo=UTC)],
        [timedelta(days=-1)],
        [None, None],
        [],
    ],
    ids=str,
)
def test_a_list_gets_the_type_that_pyarrow_infers(values):
    assert loaded(values) == pa.chunked_array([pa.array(values)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: (0, 2, 4),
        lambda: range(0, 6, 2),
        lambda: (2 * n for n in range(3)),
        lambda: stdlib_array.array("i", [0, 2, 4]),
        lambda: np.arange(6)[::2],
        lambda: np.array([4, 2, 0])[::-1],
        lambda: np.array([0, 2, 4], ">i4"),
        lambda: np.array([0, 2, 4], object),
        lambda: np.frombuffer(b"x" + np.array([0, 2, 4]).tobytes(), np.int64, offset=1),
        lambda: Offering(np.array([0, 2, 4]), "__dlpack__", "__dlpack_device__"),
        lambda: Offering(pa.array([0, 2, 4]), "__arrow_c_array__"),
        lambda: Offering(pa.chunked_array([[0], [2, 4]]), "__arrow_c_stream__"),
        lambda: ge.array([0, 2, 4], device="cpu"),
    ],
)
def test_any_sequence_of_numbers_loads(make):
    assert_rows(loaded(make()), [0, 2, 4])


def test_numpy_types_masks_and_nans_are_kept():
    assert_rows(loaded(np.array([1, np.nan], np.float32)), [1.0, np.nan], pa.float32())
    assert_rows(loaded(np.ma.array([1, 2], np.uint8, mask=[0, 1])), [1, None], pa.uint8())
    assert_rows(loaded(np.array([5, "NaT"], "M8[ms]")), [5, None], pa.timestamp("ms"))


def test_numpy_text_may_hold_zero_bytes():
    assert_rows(loaded(np.array(["a\0b", "é"])), [b"a\0b", "é".encode()], pa.string())
    assert_rows(loaded(np.ma.array([b"\0b", b"c"], mask=[0, 1])), [b"\0b", None], pa.binary())
    assert_rows(loaded(np.array([], "U1")), [], pa.string())


@pytest.mark.parametrize("encoding", [None, ge.Plain, ge.Dictionary, ge.RunEnd, ge.BitPacked])
def test_changing_the_source_later_changes_nothing(encoding):
    source = np.arange(2048, dtype=np.uint32) * 2_000_003
    rows, array = source.tolist(), ge.array(source, encoding, "cpu")
    source[:] = 0
    assert_rows(array, rows)


def test_pandas_series_and_frames_load():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int16"),
            "kind": pd.Categorical(["b", "a"]),
            "when": pd.to_datetime(["2020-01-01", None], utc=True),
        }
    )
    expected = {"count": [1, None], "kind": ["b", "a"], "when": [frame["when"][0], None]}
    assert ge.table(frame, device="cpu").to_arrow().to_pydict() == expected
    assert {name: loaded(frame[name]).to_pylist() for name in frame} == expected
    assert loaded(pd.Index([3, 4])).to_pylist() == [3, 4]
    with refused(OverflowError, "the table holds an integer past 64 bits"):
        ge.table(pd.DataFrame({"n": [2**70]}), device="cpu")


def test_polars_series_and_frames_load():
    pl = pytest.importorskip("polars")
    expected = {"n": [1, None], "text": ["longer than a view holds", None], "kind": ["b", "a"]}
    frame = pl.DataFrame(expected, schema_overrides={"kind": pl.Categorical})
    assert ge.table(frame, device="cpu").to_arrow().to_pydict() == expected
    assert {name: loaded(frame[name]).to_pylist() for name in frame.columns} == expected


def as_dictionary(rows, kind):
    values = [None, *{repr(row): row for row in rows}.values()]
    codes = [list(map(repr, values)).index(repr(row)) for row in rows]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.uint8()), oracle.arrow(values, kind))


def as_runs(rows, kind, layout=oracle.arrow):
    ends = [i for i in range(1, len(rows) + 1) if repr(rows[i : i + 1]) != repr(rows[i - 1 : i])]
    values = layout([rows[end - 1] for end in ends], kind)
    return pa.RunEndEncodedArray.from_arrays(pa.array(ends, pa.int16()), values)


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize(
    "layout",
    [oracle.arrow, as_dictionary, as_runs, lambda rows, kind: as_runs(rows, kind, as_dictionary)],
    ids=["plain", "dictionary", "runs", "runs_of_dictionary"],
)
@pytest.mark.parametrize("name", pools.TYPES)
def test_chunked_and_sliced_arrow_layouts_load_as_their_rows(name, layout):
    kind, pool = pools.TYPES[name]
    rows = pools.draw_rows(pool, 1200, null_share=0.1)
    whole, nulls = layout(rows, kind), layout([None] * 3, kind)
    source = pa.chunked_array([whole[3:], whole[:0], nulls, whole[77:1100], whole[-1:]])
    expected = [*rows[3:], None, None, None, *rows[77:1100], rows[-1]]
    for encoding in (None, ge.Plain, ge.Dictionary, ge.RunEnd):
        assert_rows(loaded(source, encoding), expected, kind)
    assert_rows(loaded(nulls), [None] * 3, kind)
    assert_rows(loaded(pa.chunked_array([], whole.type)), [], kind)


def test_unusual_widths_and_scales_load(device):
    assert_rows(ge.array(pa.array([b"", None], pa.binary(0)), device=device), [b"", None])
    hundreds = ge.array(oracle.arrow([1, 25], pa.decimal128(5, -2)), device=device)
    assert_rows(hundreds == 2500, [False, True])
    assert hundreds.sum().as_py() == 2600


def test_sliced_chunks_of_views_load_whatever_their_nulls_point_to(device):
    rows = [b"longer than a view", None, b"short", b"another that is not inline"]
    whole = pa.array(rows, pa.binary_view())
    validity, views, *data = whole.buffers()
    junk = np.frombuffer(views, np.int32).copy()
    junk[4:8] = 2**30
    forged = pa.Array.from_buffers(whole.type, 4, [validity, pa.py_buffer(junk), *data])
    chunks = pa.chunked_array([whole[2:], forged[1:], forged])
    assert_rows(ge.array(chunks, device=device), rows[2:] + rows[1:] + rows)


def test_strings_whose_mean_size_is_that_of_the_first_keep_their_sizes(device):
    rows = [b"ab", b"c", b"def"]
    assert_rows(ge.array(rows, ge.Plain, device), rows)


SCHEMA = pa.schema(
    [pa.field("id", pa.int32(), False, {"unit": "rows"}), pa.field("name", pa.string_view())],
    {"origin": "test"},
)
SOURCE = pa.table([[1, 2, 3], ["a", None, "c"]], schema=SCHEMA)


@pytest.mark.parametrize(
    "make",
    [
        lambda: SOURCE,
        lambda: SOURCE.to_batches()[0],
        lambda: SOURCE.to_reader(max_chunksize=1),
        lambda: Offering(SOURCE, "__arrow_c_stream__"),
        lambda: Offering(SOURCE.to_batches()[0], "__arrow_c_array__"),
        lambda: ge.table(SOURCE, device="cpu"),
    ],
)
def test_a_table_keeps_its_schema_and_metadata(device, make):
    table = ge.table(make(), {"id": ge.RunEnd}, device)
    assert table.to_arrow().equals(SOURCE, check_metadata=True)
    assert "RunEnd" in table["id"].tree()


def test_a_dict_may_mix_kinds_of_column(device):
    columns = {"a": [1, 2], "b": np.array([0.5, 1.5]), "c": ge.array(["x", "y"], device=device)}
    table = ge.table(columns)
    assert table.device == device
    assert table.to_arrow().to_pydict() == {"a": [1, 2], "b": [0.5, 1.5], "c": ["x", "y"]}


def test_a_table_may_have_no_rows_or_no_columns(device):
    empty = ge.table(pa.RecordBatchReader.from_batches(SCHEMA, []), device=device)
    assert empty.to_arrow().equals(SCHEMA.empty_table(), check_metadata=True)
    assert ge.table({}, device=device).to_arrow().shape == (0, 0)
    bare = ge.table(SOURCE.select([]), device=device)
    assert (bare.to_arrow().shape, len(bare.take([0, 0]))) == ((3, 0), 2)
    assert bare.agg(ge.len().alias("n")).to_arrow().to_pydict() == {"n": [3]}


def test_duplicate_names_load_but_cannot_be_looked_up(device):
    source = pa.table([[1, 2], ["a", "b"], [True, False]], ["x", "x", "keep"])
    table = ge.table(source, device=device)
    assert table.filter("keep").to_arrow() == source[:1]
    with refused(KeyError, "2 columns are named 'x'"):
        table["x"]


def test_wide_rows_make_shorter_partitions(monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", 150_000)
    rows = [b"%0100d" % row for row in range(5000)]
    array = ge.array(rows, device="cpu")
    assert array._column.starts == [0, 2048, 4096, 5000]
    assert_rows(array, rows)


def test_an_error_in_a_stream_reaches_the_caller():
    def batches():
        yield from SOURCE.to_batches()
        raise ConnectionError("the source went away")

    with pytest.raises(ConnectionError, match="went away"):
        ge.table(pa.RecordBatchReader.from_batches(SCHEMA, batches()), device="cpu")


def test_a_stream_that_breaks_its_schema_is_refused():
    for columns, match in (
        ({"id": [0.5], "name": ["a"]}, "column 'id' is double in a batch, but int32"),
        ({"id": [1]}, "a batch has 1 columns"),
    ):
        stream = pa.RecordBatchReader.from_batches(SCHEMA, [pa.record_batch(columns)])
        with refused(ValueError, match):
            ge.table(stream, device="cpu")


@pytest.mark.parametrize(
    ("values", "builtin", "match"),
    [
        (5, TypeError, "sequence of values"),
        (None, TypeError, "sequence of values"),
        ("text", TypeError, "sequence of values"),
        ({"a": 1}, TypeError, "sequence of values"),
        ({1, 2}, TypeError, "sequence of values"),
        (SOURCE, TypeError, "ge.table"),
        ([1, "a"], ValueError, "cannot be converted"),
        ([object()], ValueError, "cannot be converted"),
        (np.zeros((2, 2)), ValueError, "1-dimensional"),
        (np.array(5), ValueError, "1-dimensional"),
        (np.array([1j]), TypeError, "cannot be converted"),
        ([2**64], OverflowError, "64 bits"),
        ([2**63, -1], OverflowError, "64 bits"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_is_not_a_column_is_refused(values, builtin, match):
    with refused(builtin, match):
        ge.array(values, device="cpu")


@pytest.mark.parametrize(
    ("data", "builtin", "match"),
    [
        ([1, 2], TypeError, "a table is made from"),
        ("data.parquet", TypeError, "a table is made from"),
        (pa.array([1]), (TypeError, ValueError), "cannot be converted"),
        ({1: [1]}, TypeError, "name is a string"),
        ({"a": 1}, TypeError, "column 'a' must be a sequence"),
        ({"a": [1], "b": [1, 2]}, ValueError, "'a' has 1 rows and 'b' has 2"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_is_not_a_table_is_refused(data, builtin, match):
    with refused(builtin, match):
        ge.table(data, device="cpu")
