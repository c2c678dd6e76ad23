"""Codes strings with a symbol table on the device, to the same bytes as the host's encoder."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.cuda.source import Primitive
from gpu_encodings.backends.gpu.primitives.launch import running_bare
from gpu_encodings.backends.gpu.primitives.offsets import Offsets
from gpu_encodings.backends.policies.kinds import DecodePolicy
from gpu_encodings.core.dtypes import I32, NDArray, Vector
from gpu_encodings.core.nodes import Node
from gpu_encodings.encodings import plain, registry
from gpu_encodings.encodings.fsst_codes import PIECE_BYTES, Coded, buffer_size, decode, start_count
from gpu_encodings.encodings.fsst_table import SLOT_BITS, TABLE_BYTES, SymbolTable

_HEADER = "primitives/symbols.cuh"


def encode(runtime: Runtime, strings: Node, table: SymbolTable) -> Coded:
    """`strings` is a plain node on the device. One thread codes a whole string, however long."""
    reader, rows = registry.reader(strings), strings.length
    types = reader.type, f"SymbolIndex<{PIECE_BYTES}, {SLOT_BITS}>"
    with running_bare(runtime, DecodePolicy, rows) as current:
        index = runtime.upload(np.concatenate([table.to_bytes(), table.index]))
        lengths, tile_starts = current.empty(rows, np.int32), Offsets(current)
        inputs = *reader.words, index.address, index.address + TABLE_BYTES, lengths.address
        count = Primitive("count_codes", _HEADER, "CountCodes", types)
        current.launch_threads(count, 32 * current.tiles, *inputs, tile_starts.words[0])
        codes = current.empty(buffer_size(tile_starts.scan(current)), np.uint8)
        starts = current.empty(start_count(rows), np.uint32)
        write = Primitive("write_codes", _HEADER, "WriteCodes", types)
        outputs = codes.address, codes.size, starts.address
        current.launch_threads(write, 32 * current.tiles, *inputs, *tile_starts.words, *outputs)
    return Coded(codes, starts, plain.from_buffers(I32, rows, {"values": lengths}))


def decode_view(download: Callable[[int, int], NDArray], address: int, extent: int) -> Vector:
    """The one string of a view of codes, as `coded_text` in common/text.cuh packs it."""
    distance, count = divmod(extent - 2**63, 2**32)
    table = SymbolTable.from_bytes(download(address - distance, TABLE_BYTES))
    return decode(table, download(address, count), np.array([count]))
