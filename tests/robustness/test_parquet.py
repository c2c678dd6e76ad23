"""Parquet's kernels on a device with streams, where a missing wait gives a wrong answer."""

import numpy as np
import pyarrow as pa
import pytest

from gpu_encodings.io.files.parquet import device_reader as parquet_batches
from gpu_encodings.io.files.parquet import upload as parquet_upload
from tests.io.files.parquet.reading import outcome, read, write
from tests.robustness import simulated

ROWS = np.arange(1500)
SOURCE = {
    "number": pa.array(ROWS * 7 % 100, mask=ROWS % 9 == 0),
    "mode": pa.array(["AIR", None, "RAIL"] * 500),
    "code": pa.array([b"ab", None, b"cd"] * 500, pa.binary(2)),
    "flag": ROWS % 3 == 0,
}
CODECS = {"number": "snappy", "mode": "zstd", "code": "none", "flag": "gzip"}


@pytest.mark.usefixtures("tiny_partitions")
def test_a_read_waits_for_its_copies_and_keeps_no_memory(cuda, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_batches, "BATCH_BYTES", 1)
    monkeypatch.setattr(parquet_upload, "STAGE_BYTES", 501)
    path = write(tmp_path / "a", SOURCE, row_group_size=600, compression=CODECS)
    with cuda.stream():
        read(path, cuda.name)
        before = cuda.live_bytes()
        read(path, cuda.name)
        data = path.read_bytes()
        path.write_bytes(data[:1800] + b"\xff" * 600 + data[2400:])
        assert "cannot read column" in outcome(path, cuda.name)
        assert cuda.live_bytes() <= before


@pytest.mark.usefixtures("tiny_partitions")
def test_all_reads_share_a_stream_for_reading_and_one_for_decoding(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_batches, "BATCH_BYTES", 5000)
    path = write(tmp_path / "a", SOURCE, row_group_size=300)
    with machine.stream(1) as own:
        for _ in range(2):
            read(path, simulated.NAMES[1])
    assert [device for device, _ in machine.used - {(1, own.ptr)}] == [1, 1]
