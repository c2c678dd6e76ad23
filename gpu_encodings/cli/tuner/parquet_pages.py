"""Jobs that decode Parquet pages which are already on the device.

A whole `ge.read` would spend most of the tuner's budget on moving the bytes and encoding the rows.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_encodings.api.arrays import Array
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.parquet.decompress import CODECS
from gpu_encodings.backends.gpu.parquet.gather import gather_rows
from gpu_encodings.backends.gpu.parquet.pages import DESCRIPTION, Physical
from gpu_encodings.backends.gpu.parquet.records import Arena, Form, padded
from gpu_encodings.backends.gpu.parquet.unpack import unpack
from gpu_encodings.core.columns import Column, Partition
from gpu_encodings.core.dtypes import TEXT, NDArray
from gpu_encodings.core.logical_types import Logical, logical
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.encodings import plain
from gpu_encodings.io.files.parquet.device_reader import BATCH_BYTES, MOST_BATCH_BYTES

_CHUNK_ROWS = 1 << 19
# A launch lasts as long as its longest page, so smaller pages than most files have time sooner.
_PAGE_BYTES = 1 << 17
_CODEC_NUMBERS = {name or "none": number for number, name in CODECS.items()}


def decoding(codec: str, has_dictionary: bool, array: Array) -> Callable[[], Array]:
    """Decodes copies of one column chunk, as many as the array's rows fill and a batch holds."""
    backend = array._backend
    assert isinstance(backend, CudaBackend)
    values = array.slice(0, _CHUNK_ROWS).to_device("cpu").to_arrow()
    data, chunk = _written(values, codec, has_dictionary)
    work_bytes = len(data) + chunk["claimed"].item() + values.nbytes
    copies = max(min(len(array) // len(values), BATCH_BYTES // work_bytes), 1)
    chunks = chunk.repeat(copies)
    chunks["first_row"] = np.arange(copies) * len(values)
    stored = backend.upload(np.tile(np.pad(data, (0, padded(len(data)) - len(data))), copies))
    return partial(_decode, backend, stored, chunks, logical(values.type))


def _written(values: pa.Array, codec: str, has_dictionary: bool) -> tuple[NDArray, NDArray]:
    """The bytes of a column chunk of integers or strings, and its `DESCRIPTION`."""
    sink = pa.BufferOutputStream()
    options = {"compression": codec, "use_dictionary": has_dictionary}
    pq.write_table(pa.table({"a": values}), sink, data_page_size=_PAGE_BYTES, **options)
    file = sink.getvalue()
    footer = pq.read_metadata(pa.BufferReader(file)).row_group(0).column(0)
    start = footer.dictionary_page_offset or footer.data_page_offset

    chunk = np.zeros(1, DESCRIPTION)
    chunk["rows"], chunk["is_optional"], chunk["codec"] = len(values), 1, _CODEC_NUMBERS[codec]
    chunk["size"], chunk["claimed"] = footer.total_compressed_size, footer.total_uncompressed_size
    if pa.types.is_integer(values.type):
        chunk["physical"], chunk["form"] = Physical.INTEGER, Form.SIGNED_LITTLE
        chunk["least"] = chunk["most"] = values.type.byte_width
    else:
        chunk["physical"], chunk["form"], chunk["most"] = Physical.BYTES, Form.VIEW, _PAGE_BYTES
    return np.frombuffer(file, np.uint8, footer.total_compressed_size, start), chunk


def _decode(backend: CudaBackend, stored: DeviceBuffer, chunks: NDArray, kind: Logical) -> Array:
    runtime, rows = backend.runtime, int(chunks["rows"].sum())
    offsets = np.arange(len(chunks)) * (stored.size // len(chunks))
    with runtime.activate():
        arena = Arena(runtime, MOST_BATCH_BYTES)
        (unpacked,) = unpack(arena, stored, chunks, offsets, rows, columns=1)
    buffer = gather_rows(runtime, unpacked.sources, kind.dtype).rows
    if kind.dtype is TEXT:
        buffer.owner = buffer.owner, arena  # The strings are views of its pages.
    values = plain.from_buffers(kind.dtype, rows, {"values": buffer})
    return Array(Column(kind, [Partition(values, None, None)], 0, rows), backend)
