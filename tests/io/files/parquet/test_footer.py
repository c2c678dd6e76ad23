"""The chunks that are found in a footer's bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.parquet.unpack import Encoding
from gpu_encodings.io.files.parquet import footers
from gpu_encodings.io.files.parquet.files import ParquetFile
from gpu_encodings.io.storage.local import local
from tests.errors import refused
from tests.io.files.parquet.reading import read, write

ROWS = np.arange(3000)
SOURCE = pa.table(
    {
        "number": pa.array(ROWS**3, mask=ROWS % 9 == 0),
        "nested": [{"a": [row], "b": "x"} for row in ROWS.tolist()],
        "a long name, " * 20: (ROWS % 7).astype(str),
    }
)


@pytest.mark.parametrize("writer", ["pyarrow", "bare", "duckdb", "polars"])
def test_every_chunk_is_as_pyarrow_describes_it(tmp_path, writer):
    path = tmp_path / "a"
    if writer == "duckdb":
        rows = pytest.importorskip("duckdb").from_arrow(SOURCE)
        rows.write_parquet(str(path), row_group_size=2048)
    elif writer == "polars":
        pytest.importorskip("polars").from_arrow(SOURCE).write_parquet(path, row_group_size=700)
    else:
        full = writer != "bare"
        write(path, SOURCE, row_group_size=700, use_dictionary=full, write_statistics=full)
    file = ParquetFile(local(path))
    listed = footers.listed(file.footer, len(file.rows), 4)
    for (group, leaf), found in np.ndenumerate(listed):
        chunk = file.metadata.row_group(group).column(leaf)
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        assert found["encodings"] == sum(1 << Encoding[name] for name in set(chunk.encodings))
        assert found["values"] == chunk.num_values
        assert found["claimed"] == chunk.total_uncompressed_size
        assert (found["start"], found["size"]) == (start, chunk.total_compressed_size)
        assert found["dictionary_bytes"] == chunk.data_page_offset - start
        assert bool(found["statistics"]) == chunk.is_stats_set


def test_a_value_that_looks_like_a_footer_misleads_nothing(kernel_device, tmp_path):
    inner = write(tmp_path / "inner", {"x": [7]}).read_bytes()
    path = write(tmp_path / "a", {"file": [inner], "x": [1]})
    assert pq.read_metadata(path).row_group(0).column(0).statistics.min == inner
    read(path, kernel_device, by_pyarrow=["file", "x"])
    assert len(ge.scan(path, device="cpu").filter(col("x") == 1).to_arrow()) == 1


def test_damage_in_the_first_page_of_strings_names_the_column(device, tmp_path):
    path = write(tmp_path / "a", {"x": [1], "s": ["pear"]})
    data, start = path.read_bytes(), pq.read_metadata(path).row_group(0).column(1).data_page_offset
    path.write_bytes(data[:start] + b"\xff" * 8 + data[start + 8 :])
    with refused(ValueError, "column 's' of .*/a"):
        ge.read(path, device=device)
