"""Tables from other libraries' lazy sources, which are read a batch at a time."""

from itertools import repeat

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from polars.io.plugins import register_io_source

import gpu_encodings as ge
from gpu_encodings.engines.polars import scan
from gpu_encodings.execution.loading import column_loader
from tests.errors import refused

ROWS = pa.table({"n": range(5000), "s": ["a", None] * 2500})
SOURCES = {
    "dataset": lambda folder: ds.dataset(folder),
    "scanner": lambda folder: ds.dataset(folder).scanner(["n", "s"], ds.field("n") >= 0),
    "our dataset": lambda folder: ge.read(folder, device="cpu").to_dataset(),
    "lazy frame": lambda folder: pl.scan_parquet(folder),
    "our lazy frame": lambda folder: scan(ge.read(folder, device="cpu")),
    "relation": lambda folder: duckdb.read_parquet(f"{folder}/*"),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_rows_come_in_order(source, tmp_path):
    ds.write_dataset(
        ROWS,
        tmp_path,
        format="parquet",
        max_rows_per_file=900,
        max_rows_per_group=300,
        use_threads=False,
    )
    assert ge.table(source(tmp_path), device="cpu").to_arrow().cast(ROWS.schema) == ROWS


def test_no_rows_keep_their_types():
    frame = pl.DataFrame(ROWS).lazy().filter(pl.col("n") < 0)
    for source in (frame, ds.dataset(ROWS).filter(ds.field("n") < 0)):
        table = ge.table(source, device="cpu")
        assert (table.shape, table.schema.types[0]) == ((0, 2), pa.int64())


@pytest.mark.usefixtures("small_partitions")
@pytest.mark.parametrize("library", ["polars", "duckdb"])
def test_rows_are_compressed_before_the_last_is_made(library, monkeypatch):
    """These sources could never be held whole."""

    def enough(*_):
        raise InterruptedError

    def endless(*_):
        return repeat(pl.DataFrame({"n": pl.int_range(1 << 18, eager=True)}))

    monkeypatch.setattr(column_loader.ColumnLoader, "from_arrow", enough)
    if library == "polars":
        source = register_io_source(endless, schema={"n": pl.Int64})
    else:
        source = duckdb.connect().sql(f"from range({1 << 50})")
    with pytest.raises(InterruptedError):
        ge.table(source, device="cpu")


@pytest.mark.parametrize(
    ("source", "match"),
    [
        (lambda: pl.LazyFrame({"n": [1]}).select("m"), '"m"'),
        (lambda: pl.LazyFrame({"s": ["x"]}).select(pl.col("s").cast(int)), "conversion from"),
        (lambda: duckdb.sql("select error('no rows today')"), "no rows today"),
        (lambda: "sales.parquet", "use ge.read"),
    ],
)
def test_a_source_that_fails_gives_its_reason(source, match):
    with refused(Exception, match):
        ge.table(source(), device="cpu")
