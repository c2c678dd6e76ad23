"""Kernels give the rows that were written, whoever wrote them and however."""

import os
import random
import shutil
import subprocess
import sysconfig
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings.api.scan import Files
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.parquet import gather, records
from gpu_encodings.backends.gpu.primitives import encode
from gpu_encodings.backends.gpu.primitives.device_text import DeviceText
from gpu_encodings.cli.tpch_queries import TABLES
from gpu_encodings.encodings import sampling
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.io.files.parquet import device_reader, upload
from tests import lineitem
from tests.io.files.parquet.reading import encoded, read, rows_of, write
from tests.spy import metered, watching
from tests.targets import GPU

CASES = {
    "fixed bytes": (pa.array([b"abc", None, b"xyz", b"abc"], pa.binary(3)), "RLE_DICTIONARY", {}),
    "split floats": (
        pa.array(np.arange(600, dtype=np.float32) / 7, mask=np.arange(600) % 7 == 0),
        "BYTE_STREAM_SPLIT",
        {"data_page_size": 256, "write_batch_size": 16},
    ),
    "boolean runs": (pa.array([True, None, False] * 50), "RLE", {"data_page_version": "2.0"}),
    "prefixes": (pa.array([None] * 300 + ["pear", "pearl", ""]), "DELTA_BYTE_ARRAY", {}),
    "empty dictionary": (pa.nulls(40, pa.string()), "RLE_DICTIONARY", {"compression": "none"}),
    "turns plain": (
        pa.array([f"{row**3:x}" for row in range(1500)]),
        "RLE_DICTIONARY",
        {"dictionary_pagesize_limit": 500, "write_batch_size": 50},
    ),
    "categories that turn plain": (
        pa.array(["a", None, "b"] * 900 + [f"{row}" for row in range(200)]),
        "RLE_DICTIONARY",
        {"dictionary_pagesize_limit": 100, "write_batch_size": 10},
    ),
    "long strings": (pa.array(["ab" * 3000, "", None, "ab" * 2999 + "c"]), "DELTA_BYTE_ARRAY", {}),
    "not UTF-8": (pa.array([b"\xff", b"a"]).view(pa.string()), "PLAIN", {}),
    "wide codes": (pa.array(np.arange(66_000) * 3), "RLE_DICTIONARY", {"compression": "none"}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_case_reads_back_as_written(kernel_device, tmp_path, name):
    values, encoding, options = CASES[name]
    path = write(tmp_path / "a", {"x": values}, **encoded(encoding), **options)
    assert encoding in pq.read_metadata(path).row_group(0).column(0).encodings
    assert read(path, kernel_device)["x"] == pa.chunked_array([values])


INTEGERS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [pa.float16(), pa.float32(), pa.float64()]
TIMES = [pa.date32(), pa.time32("ms"), pa.time64("us"), pa.timestamp("us"), pa.duration("ns")]
TIMES += [pa.timestamp("ns", "UTC")]
DECIMALS = [pa.decimal32(7, 2), pa.decimal64(12, 0), pa.decimal128(9, 3), pa.decimal128(15, 2)]
DECIMALS += [pa.decimal128(20, 1), pa.decimal128(38, 10)]
STRINGS = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.binary(5)]
TYPES = [pa.bool_(), *INTEGERS, *FLOATS, *TIMES, *DECIMALS, *STRINGS]
TYPES += [pa.dictionary(pa.int16(), pa.string())]
ENCODINGS = {
    "BOOLEAN": ["RLE"],
    "INT32": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "INT64": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
    "INT96": [],
    "FLOAT": ["BYTE_STREAM_SPLIT"],
    "DOUBLE": ["BYTE_STREAM_SPLIT"],
    "BYTE_ARRAY": ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"],
    "FIXED_LEN_BYTE_ARRAY": ["DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"],
}


def distinct_values(rng, kind, count):
    if kind == pa.bool_():
        return pa.array([rng.random() < 0.5 for _ in range(count)])
    if kind in DECIMALS:
        most = 10 ** rng.choice([1, kind.precision]) - 1
        digits = (rng.randint(-most, most) for _ in range(count))
        return pa.array([Decimal(f"{each}e-{kind.scale}") for each in digits], kind)
    if kind in STRINGS or pa.types.is_dictionary(kind):
        sizes = [5] if kind == pa.binary(5) else rng.choice([[0, 1, 2], [3, 9, 40]])
        words = ["".join(rng.choices("aab", k=rng.choice(sizes))) for _ in range(count)]
        return pa.array(words)
    bits = rng.choice([3, kind.bit_width // 2, kind.bit_width])
    bits = min(bits, 26) if pa.types.is_temporal(kind) else bits
    stored = np.array([rng.getrandbits(bits) for _ in range(count)], f"u{kind.byte_width}")
    return pa.array(np.sort(stored)).view(kind)


def random_column(rng, kind, rows):
    count, run = rng.choice([1, 3, 300]), rng.choice([1, 1, 20])
    generator = np.random.default_rng(rng.getrandbits(32))
    picks = generator.integers(count, size=rows).repeat(run)[:rows]
    is_null = (generator.random(rows) < rng.choice([0, 0, 0.02, 0.5, 1])).repeat(run)[:rows]
    values = distinct_values(rng, kind, count).take(pa.array(picks, mask=is_null))
    return (
        values.dictionary_encode().cast(kind) if pa.types.is_dictionary(kind) else values.cast(kind)
    )


def by_pyarrow(rng, source, path):
    options = {
        "compression": rng.choice(["none", "snappy", "snappy", "zstd", "gzip", "brotli", "lz4"]),
        "data_page_version": rng.choice(["1.0", "2.0"]),
        "row_group_size": len(source) // rng.choice([1, 3]) + 1,
        "data_page_size": rng.choice([200, None]),
        "dictionary_pagesize_limit": rng.choice([300, None]),
        "write_batch_size": rng.choice([70, None]),
        "write_page_checksum": rng.random() < 0.5,
        "store_decimal_as_integer": rng.random() < 0.5,
        "use_deprecated_int96_timestamps": rng.random() < 0.3,
    }
    pq.write_table(source[:0], path, **options)
    choices = {
        column.name: rng.choice(["RLE_DICTIONARY", "PLAIN", *ENCODINGS[column.physical_type]])
        for column in pq.read_metadata(path).schema
    }
    coded = [name for name, each in choices.items() if each == "RLE_DICTIONARY" or "dict" in name]
    others = {name: each for name, each in choices.items() if name not in coded}
    pq.write_table(source, path, use_dictionary=coded, column_encoding=others, **options)


def by_duckdb(rng, source, path):
    source = source.select([f.name for f in source.schema if f.type not in (FLOATS[0], TIMES[4])])
    codec = rng.choice(["uncompressed", "snappy", "zstd", "gzip", "lz4_raw"])
    options = f"format parquet, compression {codec}, parquet_version {rng.choice(['v1', 'v2'])}"
    with pytest.importorskip("duckdb").connect() as connection:
        connection.register("source", source)
        connection.execute(f"copy source to ? ({options})", [str(path)])


def by_polars(rng, source, path):
    pytest.importorskip("polars").from_arrow(source).write_parquet(
        path,
        compression=rng.choice(["uncompressed", "snappy", "zstd", "lz4"]),
        row_group_size=len(source) // rng.choice([1, 3]) + 1,
        data_page_size=rng.choice([300, None]),
    )


@pytest.mark.parametrize(
    ("writer", "seeds"),
    [(by_pyarrow, 24), (by_duckdb, 6), (by_polars, 6)],
    ids=["pyarrow", "duckdb", "polars"],
)
def test_any_writer_options_types_and_nulls(kernel_device, tmp_path, monkeypatch, writer, seeds):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 1024)
    scale = int(os.environ.get("SEEDS", 5 if kernel_device == GPU else 1))
    for seed in range(scale * seeds):
        rng, path = random.Random(seed), tmp_path / f"seed {seed}"
        monkeypatch.setattr(device_reader, "BATCH_BYTES", rng.choice([1, 1 << 20]))
        monkeypatch.setattr(upload, "STAGE_BYTES", rng.choice([5001, 1 << 20]))
        rows, kinds = rng.choice([1, 33, 500, 1300]), TYPES[seed % 6 :: 6]
        columns = [random_column(rng, kind, rows) for kind in kinds]
        fields = [
            pa.field(str(each.type), each.type, each.null_count > 0 or rng.random() < 0.5)
            for each in columns
        ]
        writer(rng, pa.table(columns, pa.schema(fields)), path)
        read(path, kernel_device)


@pytest.mark.parametrize("year", [2020, 9999])
def test_int96_has_the_unit_that_holds_it(kernel_device, tmp_path, year):
    times = np.array([f"{year}-12-31T01:02:03.000004", "1700-01-01", "NaT"], "datetime64[us]")
    path = write(tmp_path / "a", {"t": times}, use_deprecated_int96_timestamps=True)
    found = read(path, kernel_device)["t"]
    assert found.type.unit == ("ns" if year == 2020 else "us")
    assert found.to_pylist() == times.tolist()


@lineitem.needs_generator
def test_tpch_is_decoded_by_kernels(kernel_device, tmp_path):
    # One run writes all tables, since each run first spends seconds on its pool of text.
    program = shutil.which("tpchgen-cli") or Path(sysconfig.get_path("scripts"), "tpchgen-cli")
    scale = f"--scale-factor={1 if kernel_device == GPU else 0.0003}"
    subprocess.run([program, "parquet", scale, f"--output-dir={tmp_path}"], check=True)
    for name in TABLES:
        read(tmp_path / f"{name}.parquet", kernel_device)


def test_large_partitions_reach_the_encoder_on_the_device(kernel_device, tmp_path, monkeypatch):
    rows = np.arange(17_500)
    source = {
        "number": pa.array(rows * 7919 % 1000, mask=rows % 9 == 0),
        "mode": pa.array(np.array(["AIR", "RAIL", "SHIP"])[rows**2 % 7 % 3], mask=rows % 5 == 0),
        "note": pa.array([f"note {row * 7919:x}" for row in rows], mask=rows % 11 == 0),
        "city": pa.array([f"city {row**2 % 311}" for row in rows], mask=rows % 13 == 0),
        "noise": [random.Random(row).randbytes(row % 9 + 8) for row in rows.tolist()],
    }
    options = {"use_dictionary": ["mode"], "compression": "none", "row_group_size": 7000}
    path = write(tmp_path / "a", source, **options)
    monkeypatch.setattr(encode, "UPLOAD_ROWS", len(rows))
    monkeypatch.setattr(encode, "UPLOAD_TEXT_BYTES", len(rows))
    monkeypatch.setattr(DeviceText, "dense", None, raising=False)  # It fetches every string.
    with watching(kernel_device) as calls:
        table = ge.read(path, device=kernel_device)
    assert (calls.names.count("ge_pack"), calls.names.count("ge_write_codes")) == (3, 1)
    assert calls.names.count("ge_number_text") == 1
    assert table.describe()["tree"] == ge.read(path, device="cpu").describe()["tree"]
    assert table.nbytes == ge.read(path, device="cpu").nbytes
    assert rows_of(table) == pa.table(source)


def test_a_dictionary_of_strings_that_never_repeat_is_not_sorted(kernel_device, tmp_path):
    path = write(tmp_path / "a", {"s": [f"#{row:09}" for row in range(17_000)]}, compression="none")
    with watching(kernel_device) as calls:
        read(path, kernel_device)
    # Uses are counted and rows gathered, but no entry is fetched and no code mapped.
    assert calls.names.count("ge_gather_rows") == 2


def test_wide_rows_are_encoded_on_the_device_although_their_partitions_are_short(
    kernel_device, tmp_path, monkeypatch
):
    source = {"x": np.arange(40_000) * 7919 % 1000}
    path = write(tmp_path / "a", source, compression="none")
    monkeypatch.setattr(encode, "UPLOAD_ROWS", 30_000)
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", 8 * 20_000)
    with watching(kernel_device) as calls:
        table = ge.read(path, device=kernel_device)
    assert calls.names.count("ge_pack") == len(table["x"]._column.partitions) == 2
    assert rows_of(table) == pa.table(source)


def test_the_host_does_not_merge_large_dictionaries(kernel_device, tmp_path, monkeypatch):
    source = {"s": [f"city {row**2 % 911}" if row % 7 else None for row in range(17_500)]}
    path = write(tmp_path / "a", source, compression="none", row_group_size=6000)
    monkeypatch.setattr(gather, "MOST_MERGED_ENTRIES", 1000)
    monkeypatch.setattr(gather, "_coded", None)
    monkeypatch.setattr(encode, "UPLOAD_TEXT_BYTES", 1)
    table = ge.read(path, device=kernel_device)
    assert table.describe()["tree"] == ge.read(path, device="cpu").describe()["tree"]
    assert rows_of(table) == ge.scan(path, device=kernel_device).to_arrow() == pa.table(source)


@pytest.mark.parametrize(
    ("rows", "short_entries", "long_entries"),
    [(17_500, 2000, 1), (17_500, 0, 200), (9000, 2000, 1)],
)
def test_a_scan_keeps_the_codes_of_long_strings_that_repeat(
    kernel_device, tmp_path, monkeypatch, rows, short_entries, long_entries
):
    strings = [str(row) for row in range(short_entries)]
    strings += [f"{row % long_entries:01000}" for row in range(rows - short_entries)]
    path = write(tmp_path / "a", {"s": strings}, compression="none")
    monkeypatch.setattr(gather, "MOST_MERGED_ENTRIES", 100)
    with metered(kernel_device) as memory:
        found = ge.scan(path, device=kernel_device).agg(ge.col("s").count()).to_arrow()
    assert found[0].to_pylist() == [rows]
    assert memory.peak < sum(map(len, strings)) / 4


@pytest.mark.parametrize("is_even", [True, False])
def test_a_scan_leaves_such_strings_on_the_device(kernel_device, tmp_path, monkeypatch, is_even):
    strings = [f"#{row:09}" for row in range(18_000)]
    # Their sizes add up as if they were even, and the sample does not have them.
    first, second = sorted(set(range(len(strings))) - set(sampling.rows(len(strings))))[:2]
    if not is_even:
        strings[first], strings[second] = strings[first] + "!", strings[second][1:]
    path = write(tmp_path / "a", {"s": strings}, compression="none")
    monkeypatch.setattr(DeviceText, "dense", None, raising=False)
    (column,) = (
        Files(path, None, kernel_device, None, None).load(("s",), np.arange(1), None).columns
    )
    values = column.partitions[0].values
    assert (values.encoding, "offsets" in values.buffers) == (ge.Plain, not is_even)
    assert ge.Array(column, devices.resolve(kernel_device)).to_arrow().to_pylist() == strings


def test_batches_of_nearly_one_size_take_buffers_of_one_size(kernel_device):
    runtime, taken = devices.resolve(kernel_device).runtime, set()
    for size in range(3_000_000, 3_100_000, 9_999):
        with runtime.activate(), watching(kernel_device) as calls:
            assert size <= records.batch_buffer(runtime, size).nbytes < size + 16
        taken.add(calls.allocated)
    assert taken == {3 << 20}


def test_launches_do_not_grow_with_pages_or_row_groups(kernel_device, tmp_path):
    source, counts = {"x": np.arange(2000) % 7, "s": ["a", "b"] * 1000}, []
    for size in (2000, 50):
        with watching(kernel_device) as calls:
            ge.read(write(tmp_path / "a", source, row_group_size=size), device=kernel_device)
        counts.append(len(calls.launches))
    assert counts[0] == counts[1]


FOLDER = os.environ.get("GPU_ENCODINGS_PUBLIC_FILES")
PUBLIC = sorted(Path(FOLDER).rglob("*.parquet")) if FOLDER else []


@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: path.name)
def test_a_public_file_is_decoded_by_kernels(kernel_device, path):
    if path.name == "int96_from_spark.parquet":
        pytest.skip("no timestamp holds its times")
    schema = pq.read_schema(path)
    left = {field.name for field in schema if field.type.num_fields}
    read(path, kernel_device, by_pyarrow=schema.names if "hadoop_lz4" in path.name else left)
