import ctypes
import errno
import gc
import subprocess
import sys
import weakref
from ctypes import CFUNCTYPE, c_char_p, c_int, c_void_p
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.io.exchange import device_export, host
from tests.errors import refused
from tests.io.exchange import producers

ROWS = np.arange(3000)
SOURCE = pa.table(
    {
        "number": pa.array(ROWS * 7919 % 1000, mask=ROWS % 17 == 0),
        "text": pa.array([f"row {row % 90}" for row in ROWS]),
    }
)


class CStream(ctypes.Structure):
    _fields_ = (
        ("device_type", ctypes.c_int32),
        ("get_schema", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_next", CFUNCTYPE(c_int, c_void_p, c_void_p)),
        ("get_last_error", CFUNCTYPE(c_char_p, c_void_p)),
        ("release", CFUNCTYPE(None, c_void_p)),
        ("private_data", c_void_p),
    )


class Consumer:
    """Moves the stream out of its capsule, as the specification allows."""

    def __init__(self, source, schema=None):
        capsule = source.__arrow_c_device_stream__(schema and schema.__arrow_c_schema__())
        given = CStream.from_address(producers._pointer(capsule, b"arrow_device_array_stream"))
        self.stream = CStream.from_buffer_copy(given)
        given.release = type(given.release)()
        self.address = ctypes.addressof(self.stream)
        exported = ctypes.create_string_buffer(72)
        assert self.stream.get_schema(self.address, exported) == 0
        self.schema = pa.Schema._import_from_c(ctypes.addressof(exported))

    def __iter__(self):
        """Each batch as a table over its memory."""
        while True:
            _, capsule = pa.array([0]).__arrow_c_device_array__()
            struct = producers.opened(capsule)
            producers.release(struct.array)
            if status := self.stream.get_next(self.address, ctypes.addressof(struct)):
                raise OSError(status, self.stream.get_last_error(self.address).decode())
            if not struct.array.release:
                return
            assert struct.device_type == self.stream.device_type
            pair = self.schema.__arrow_c_schema__(), capsule
            batch = SimpleNamespace(__arrow_c_device_array__=lambda *_, pair=pair: pair)
            device = "cpu" if struct.device_type == 1 else None
            yield ge.table(batch, dict.fromkeys(self.schema.names, ge.Plain), device)

    def release(self):
        self.stream.release(self.address)
        assert not self.stream.release


@pytest.fixture(autouse=True)
def _short_batches(monkeypatch):
    monkeypatch.setattr(host, "STREAM_ROWS", 1024)


@pytest.mark.parametrize("is_query", [False, True])
def test_batches_stay_on_the_device_and_outlive_the_stream(is_query, device):
    table = ge.table(SOURCE, device=device)
    consumer = Consumer(table.filter(col("text") != "") if is_query else table)
    gc.collect()
    batches = list(consumer)
    consumer.release()
    assert [(len(each), each.device) for each in batches] == [
        (n, device) for n in (1024, 1024, 952)
    ]
    assert pa.concat_tables(each.to_arrow() for each in batches) == SOURCE


def test_a_result_that_the_host_finished_goes_back_to_the_device(device):
    (batch,) = Consumer(ge.table(SOURCE, device=device).agg(n=ge.len()))
    assert (batch.device, batch.to_arrow().to_pylist()) == (device, [{"n": 3000}])


@pytest.mark.parametrize("rows", [0, 1500])
def test_every_batch_has_the_stream_s_schema(rows, device):
    levels = pd.Categorical(["b"] * 1500, ["b", "a"], ordered=True)
    texts = SOURCE["text"][:1500].cast(pa.string_view())
    table = ge.table({"text": texts, "level": pd.Series(levels)}, device=device).slice(0, rows)
    wanted = table.schema.set(0, pa.field("text", pa.large_string()))
    consumer = Consumer(table, wanted)
    assert consumer.schema.field("text").type == pa.large_string()
    read = [row for batch in consumer for row in batch.to_arrow().to_pylist()]
    assert read == table.to_arrow().to_pylist()


def test_a_batch_whose_text_outgrows_its_offsets_is_split(kernel_device, monkeypatch):
    layouts = device_export._layouts

    def with_short_offsets(batch, schema):
        return layouts(
            batch, pa.schema({"text": pa.large_string()}) if batch.length > 600 else schema
        )

    monkeypatch.setattr(device_export, "_layouts", with_short_offsets)
    batches = list(Consumer(ge.table(SOURCE.select(["text"]), device=kernel_device)))
    assert len(batches) == 6
    assert pa.concat_tables(each.to_arrow() for each in batches) == SOURCE.select(["text"])


def test_an_error_is_raised_at_once_or_reported_with_its_batch():
    table = ge.table({"n": ROWS}, device="cpu")
    with refused(ZeroDivisionError, "zero"):
        table.select(1 // col("n")).__arrow_c_device_stream__()
    consumer = Consumer(table.select(1 // (col("n") - 2999)))
    for _ in range(2):
        with pytest.raises(OSError, match="zero") as caught:
            list(consumer)
        assert caught.value.errno == errno.EINVAL
    with refused(NotImplementedError, "does not take stream"):
        table.__arrow_c_device_stream__(stream=1)


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_stream_holds_its_table_until_it_is_released_or_forgotten(is_taken):
    table = ge.table(SOURCE, device="cpu")
    watched = weakref.ref(table)
    held = Consumer(table) if is_taken else table.__arrow_c_device_stream__()
    del table
    gc.collect()
    assert watched() is not None
    held = held.release() if is_taken else None
    gc.collect()
    assert watched() is None


def test_a_capsule_may_go_during_an_exception_or_at_exit():
    script = """
import gpu_encodings as ge
table = ge.table({"n": [1]}, device="cpu")
kept = table.__arrow_c_device_stream__()
try:
    int(table.__arrow_c_device_stream__())
except TypeError:
    print("caught")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "caught\n", "")
