"""Finds the pages of a batch's column chunks, and verifies their checksums."""

from __future__ import annotations

from enum import IntEnum

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.parquet import records
from gpu_encodings.backends.gpu.parquet.records import CHUNK, HEADER
from gpu_encodings.core.dtypes import NDArray

_WALK = records.primitive("walk_pages", "headers")
_CHECK = records.primitive("check_pages", "checksums")


class Physical(IntEnum):
    """Parquet's physical types, as far as their encodings differ."""

    BOOLEAN = 0
    INTEGER = 1
    OTHER_NUMBER = 2
    BYTES = 3
    FIXED_BYTES = 4


# What a footer says of a column chunk. Those of one column follow each other, in the order of rows.
DESCRIPTION = np.dtype(
    [
        ("column", np.int64),  # In the batch.
        ("first_row", np.int64),  # In the batch.
        ("rows", np.int64),
        ("start", np.int64),  # In its file.
        ("size", np.int64),
        ("claimed", np.int64),  # Its bytes once decompressed.
        ("codec", np.int64),  # A key of `decompress.CODECS`.
        ("always_compresses", np.int64),  # Whether to ignore a page that says that it is not.
        ("is_optional", np.int64),
        ("physical", np.int64),
        ("form", np.int64),
        ("least", np.int64),  # Bytes of a value. Only those of `BYTES` can differ.
        ("most", np.int64),
    ]
)


def find(runtime: Runtime, chunks: NDArray, addresses: NDArray) -> NDArray:
    """The headers of the chunks' dictionary and data pages, in order."""
    walked, numbers = np.zeros(len(chunks), CHUNK), np.arange(len(chunks))
    walked["data"], walked["size"], walked["rows"] = addresses, chunks["size"], chunks["rows"]
    walked = records.run(runtime, _WALK, walked, 0)
    records.raise_faults(walked, numbers)
    walked["first_page"] = records.starts(walked["pages"])
    count = int(walked["pages"].sum())
    listed = runtime.empty(count * HEADER.itemsize // 8, np.dtype(np.int64))
    table = records.upload(runtime, walked)
    records.launch(runtime, _WALK, len(walked), table.address, len(walked), listed.address)
    headers = runtime.download(listed).view(HEADER)
    if (headers["checksum"] >= 0).any():
        records.raise_faults(records.run(runtime, _CHECK, headers), headers["chunk"])
    return headers
