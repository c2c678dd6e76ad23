"""Work that launches every kernel and reader on few rows, and checks the answers.

Lengths end within a tile, and slices begin within one, since that is where overruns are.
"""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.primitives import encode, group_by, group_partitioned, launch, stash
from gpu_encodings.core.columns import Column
from gpu_encodings.encodings import sampling
from gpu_encodings.encodings.compress.cascade import Recipe
from tests import samples
from tests.execution.windows.kernels import windows
from tests.io.files.parquet.reading import mutations
from tests.robustness import work
from tests.targets import GPU, lacks_nvcomp

ROWS = 2100
TREES = samples.TREES | samples.INTEGER_TREES | samples.FLOAT_TREES | samples.TEXT_TREES
TREES["short_runs"] = ge.RunEnd
_row = np.arange(ROWS)
_outliers = np.where(_row % 300 == 7, 900, _row * 7 % 13)
_text = pa.array([f"word {n % 23} of the list"[: n % 19] for n in _row * 7])
# A tree for each reader, and rows that bring out the whole of it.
NUMBERS = {
    "constant": np.full(ROWS, 5),
    "sparse": np.where(_row % 300 == 7, 900, 3),
    "dictionary": _row * 7 % 13 * 3,
    "run_end": _row // 90 % 11,
    "runs_of_frame": _row // 2 % 50 + 3,
    "short_runs": _row // 2 % 7,
    "packed": _row * 7 % 13,
    "patched": _outliers,
    "patched_frame": _outliers - 4,
    "frame": _row * 7 % 13 * 6 - 6,
    "sequence": _row * 3,
    "zigzag": _row % 21 - 10,
    "tile_frame": _row + _row % 5,
    "delta": _row * 2 + _row % 3,
}
OTHERS = {"alp": _row % 97 / 4, "fsst": _text, "plain": _text}


def _same(array, source):
    """Through `tile()`, a test of the range, and `at()`."""
    source = pa.chunked_array([source])
    rows, limit = [len(source) - 1, 0, 1024, 7], source[7]
    assert array[5:].to_arrow() == source[5:]
    assert array.take(rows).to_arrow() == source.take(rows)
    kept = ge.table({"x": array}).filter(col("x") >= limit).to_arrow()["x"]
    assert kept == source.filter(pc.greater_equal(source, limit))


def integer_readers(device):
    """As the partitions of one column they share kernels, and choose among themselves."""
    arrays = [ge.array(rows[:2048], TREES[name], device) for name, rows in NUMBERS.items()]
    arrays.append(ge.array(_row, ge.Plain, device))
    source = np.concatenate([*(rows[:2048] for rows in NUMBERS.values()), _row])
    parts = [part for array in arrays for part in array._column.partitions]
    array = ge.Array(Column(arrays[0]._column.logical, parts, 0, len(source)), arrays[0]._backend)
    assert np.array_equal(array.to_arrow(), source)
    assert np.array_equal(array[::-97].to_arrow(), source[::-97])


def range_tests(device):
    names = "constant", "dictionary", "run_end", "packed", "patched_frame", "frame"
    data = {name: NUMBERS[name] for name in names} | {"alp": OTHERS["alp"]}
    arrays = {name: ge.array(rows, TREES[name], device) for name, rows in data.items()}
    # A dictionary that is not known to be sorted, as Vortex may give.
    column, backend = arrays["dictionary"]._column, arrays["dictionary"]._backend
    (part,) = column.partitions
    part = replace(part, values=replace(part.values, parameters={"sorted": 0}))
    arrays["unsorted"] = ge.Array(Column(column.logical, [part], 0, ROWS), backend)
    query = ge.table(arrays)
    for name in arrays:
        query = query.filter(col(name) >= 1)
    kept = np.all([rows >= 1 for rows in data.values()], axis=0)
    assert query.agg(ge.len()).to_arrow()[0][0].as_py() == kept.sum() > 0


def each_reader_alone(device):
    """The kernels that users get. The conformance suite has run them on the host."""
    for name, rows in (NUMBERS | OTHERS).items() if device == GPU else ():
        source = pa.array(rows.tolist(), mask=_row % 11 == 3)
        _same(ge.array(source, TREES[name], device), source)


def strings(device):
    fixed = pa.array([b"%03d" % (n % 500) for n in _row], pa.binary(3))
    table = ge.table({"a": _text, "b": fixed}, {"a": ge.FSST, "b": ge.Plain}, device)
    found = table.filter(col("a").str.contains("of")).agg(col("b").max()).to_arrow()[0][0]
    assert found == pc.max(fixed.filter(pc.match_substring(_text, "of")))
    assert table.select("a").sort("a").to_arrow()["a"] == pa.chunked_array([_text.sort()])


def expansion(device):
    if not lacks_nvcomp(device):
        assert ge.array(_text, ge.Zstd, device).to_arrow() == pa.chunked_array([_text])


def rows_out_of_step(device):
    array = ge.array(_row, ge.Plain, device)
    assert np.array_equal((array[1:] + array[:-1]).to_arrow(), _row[1:] + _row[:-1])


def row_numbers(device):
    """A column that stays on the host is filtered by the numbers of the rows that pass."""
    data = pa.table({"n": _row, "list": [[n] for n in _row]})
    found = ge.table(data, {"n": ge.Plain}, device).filter(col("n") > 5).select("list")
    assert found.to_arrow() == data.select(["list"]).slice(6)


def queries(device):
    data = work.source(ROWS)
    table = work.table(device, data)
    for query in work.QUERIES:
        for k in (9, 900):  # Few rows of a tile, and most.
            query(table, data, k)


def stashed_rows(device):
    array = ge.array(_row * 7 % 900, samples.packed(10), device)[5:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stash, "LEAST_ROWS", 0)
        found = ge.table({"x": array}).filter(col("x") < 99).to_arrow()["x"]
    assert found.to_pylist() == [x for x in _row[5:] * 7 % 900 if x < 99]


def groups(device):
    data = pa.table({"n": _row * 7 % 900, "x": _row % 77 - 9, "text": _text})
    table = ge.table(data, dict.fromkeys(data.column_names, ge.Plain), device)
    # A table in shared memory, hashed tuples, and buckets with a cache before global memory.
    for key, most_ranges in [("n", 5), ("text", 5), ("n", 0)]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(group_partitioned, "LEAST_ROWS", 0)
            patch.setattr(group_partitioned, "LEAST_GROUPS", 0)
            patch.setattr(group_by, "_MOST_RANGES", most_ranges)
            totals = col("x").sum().alias("x_sum"), col("x").min().alias("x_min")
            found = table.group_by(key).agg(*totals).to_arrow()
        expected = data.group_by(key).aggregate([("x", "sum"), ("x", "min")])
        assert found.sort_by(key) == expected.sort_by(key)


def joins(device):
    """Each kind of table, through a kernel that writes rows and one that aggregates them."""
    spread = _row[:300] * 7919 % 300
    builds = [spread, spread * 2, _row[:300] * 99, spread * 9999, spread * 10**15, spread % 40 * 2]
    builds += [spread % 40 * 10**15, spread.astype(str)] * (device == GPU)
    for keys in builds:
        probe = pa.table({"k": np.resize(keys, ROWS), "row": _row}).slice(5)
        build = pa.table({"k": keys, "v": pa.array(spread, mask=spread % 7 == 0)})
        expected = probe.join(build.filter(pc.field("k") != keys[0]), "k", join_type="inner")
        left, right = (
            ge.table(each, dict.fromkeys(each.column_names, ge.Plain), device)
            for each in (probe, build.filter(pc.field("k") != keys[0]))
        )
        pairs, order = left.join(right, "k"), [("row", "ascending"), ("v", "ascending")]
        assert pairs.to_arrow().sort_by(order) == expected.sort_by(order)
        if device == GPU:
            found = pairs.group_by(col("row") % 3).agg(col("v").sum()).to_arrow()
            assert pc.sum(found[1]) == pc.sum(expected["v"])


def queued_rows(device):
    """Each warp gets several tiles, so that the few rows of one wait for those of the next."""
    keys = np.arange(20 * ROWS) * 7919 % 1000
    probe = ge.table({"k": keys, "row": np.arange(len(keys))}, {"k": ge.Plain}, device).slice(5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "_WARPS_PER_SM", Fraction(1, 1024))
        found = probe.join(ge.table({"k": np.arange(0, 1000, 90)}, device=device), "k").to_arrow()
    assert sorted(found["row"].to_pylist()) == list(np.flatnonzero(keys[5:] % 90 == 0) + 5)


def short_results(device):
    """Strings that a join has gathered are sorted on the host."""
    names = pa.table({"k": _row, "name": pa.array(_text.to_pylist(), mask=_row % 11 == 3)})
    keys = ge.table({"k": _row[::9] * 7919}, {"k": ge.Plain}, device)
    for encoding in (ge.FSST, *[ge.Plain] * (device == GPU)):
        spread = names.set_column(0, "k", [_row * 7919])
        table = ge.table(spread, {"k": ge.Plain, "name": encoding}, device)
        found = table.join(keys, "k", "semi").sort("k").to_arrow()
        assert found == spread.take(_row[::9])
    wide = pa.table({"k": _row, **dict.fromkeys("abcde", names["name"])})
    table = ge.table(wide, dict.fromkeys(wide.column_names, ge.Plain), device)
    assert table.sort("k").head(5).to_arrow() == wide[:5]


def runs(device):
    starts = np.arange(0, ROWS, 90)
    bitmap = Recipe(ge.RunEnd, parameters={"bitmap": 1})
    for tree in [TREES["run_end"], *[bitmap, ge.Plain] * (device == GPU)]:
        keys = ge.array(NUMBERS["run_end"], tree, device)
        found, totals = ge.reduce_by_key(keys, ge.array(_row, ge.Plain, device))
        assert np.array_equal(found.to_arrow(), NUMBERS["run_end"][starts])
        assert np.array_equal(totals.to_arrow(), np.add.reduceat(_row, starts))


def saved(device, folder):
    source = pa.table({"x": NUMBERS["packed"]})
    ge.table(source, {"x": TREES["packed"]}, "cpu").save(folder / "saved")
    table = ge.read(folder / "saved", device=device, memory_limit=0)
    assert (table if device == GPU else table.to_device("cpu")).to_arrow() == source


def parquet(device, folder):
    """Each way to unpack a page, and then some damaged pages."""
    rows = 300 if device != GPU else ROWS
    source = pa.table(
        {
            "codes": pa.array(_row * 7 % 13, mask=_row % 11 == 3),
            "modes": _text,
            "deltas": _row**3,
            "split": _row / 7,
            "flags": _row % 3 == 0,
            "prefixed": _text,
        }
    )[:rows]
    encodings = {
        "deltas": "DELTA_BINARY_PACKED",
        "split": "BYTE_STREAM_SPLIT",
        "flags": "RLE",
        "prefixed": "DELTA_BYTE_ARRAY",
    }
    path = folder / "a.parquet"
    options = {"use_dictionary": ["codes", "modes"], "column_encoding": encodings}
    for codec in ("snappy", "zstd"):
        pq.write_table(source, path, compression=codec, write_page_checksum=True, **options)
        assert ge.read(path, device=device).to_device("cpu").to_arrow() == source
    if device == GPU:  # Pages of several Snappy fragments, and rows that stay on the device.
        long = source.take(np.arange(sampling.SAMPLE_ROWS + 1030) % rows).select([0, 1, 2])
        long = long.append_column("notes", [[f"note {row * 7919:x}" for row in range(len(long))]])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(encode, "UPLOAD_ROWS", len(long))
            patch.setattr(encode, "UPLOAD_TEXT_BYTES", len(long))
            for codec in ("snappy", "zstd"):
                pq.write_table(long, path, compression=codec)
                assert ge.read(path, device=device).to_device("cpu").to_arrow() == long
    refusals = 0
    for codec in ("snappy", "zstd", "none"):
        pq.write_table(source, path, compression=codec, **options)
        for _ in mutations(path, seed=0, count=20 if device == GPU else 4):
            try:
                ge.read(path, device=device)
            except ge.Error:
                refusals += 1
    assert refusals


def encoders(device):
    rows = sampling.SAMPLE_ROWS + 1030
    mask, order = np.arange(rows) % 11 == 3, np.arange(rows) % ROWS
    on_host = "patched", "fsst", "tile_frame", "delta"
    columns = {k: v for k, v in (NUMBERS | OTHERS).items() if device == GPU or k in on_host}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encode, "UPLOAD_ROWS", rows)
        patch.setattr(encode, "UPLOAD_TEXT_BYTES", rows)
        for name, values in columns.items():
            source = pa.array(values).take(pa.array(order, mask=mask))
            array = ge.array(source, TREES[name], device)
            assert array.to_device("cpu").to_arrow() == pa.chunked_array([source])
        words = pa.chunked_array([_text.take(pa.array(order, mask=mask))])
        assert ge.array(words, ge.Dictionary, device).to_device("cpu").to_arrow() == words


def exchange(device):
    source = np.arange(sampling.SAMPLE_ROWS + 1030) % 13
    packed = ge.array(source, TREES["packed"], device).to_arrow(encoded=True)
    assert np.array_equal(ge.array(packed, ge.Plain, device).to_arrow(), source)


def run(device, folder):
    saved(device, folder)
    parquet(device, folder)
    for case in (
        integer_readers,
        range_tests,
        each_reader_alone,
        strings,
        expansion,
        rows_out_of_step,
        row_numbers,
        queries,
        stashed_rows,
        groups,
        joins,
        *[queued_rows] * (device == GPU),
        short_results,
        runs,
        windows,
        encoders,
        exchange,
    ):
        case(device)
