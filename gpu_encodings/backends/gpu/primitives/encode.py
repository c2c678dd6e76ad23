"""Puts values on a GPU for the encoders, if there are enough of them."""

from __future__ import annotations

from gpu_encodings.backends.gpu.cuda.runtime import Runtime
from gpu_encodings.backends.gpu.primitives import row_bits as row_kernels
from gpu_encodings.backends.gpu.primitives.device_text import TextForKernels
from gpu_encodings.backends.gpu.primitives.device_values import (
    DeviceValues,
    computed,
    decoded,
    stored,
)
from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import I128, TEXT, U64, DType
from gpu_encodings.core.nodes import DeviceBuffer
from gpu_encodings.encodings import row_bits, sampling
from gpu_encodings.encodings.given import ChunkedValues, PackedValues
from gpu_encodings.encodings.values import Values

# Fewer rows than this are encoded sooner on the host than a kernel is compiled.
UPLOAD_ROWS = 1 << 21
UPLOAD_TEXT_BYTES = 1 << 23


def place(runtime: Runtime, values: Values, scale: float = 1) -> Values:
    """The same values, on the GPU if `scale` times as many would be many."""
    if isinstance(values, ChunkedValues) and isinstance(values.chunks[0], DeviceBuffer):
        values = stored(runtime, values.chunks[0], values.dtype).filled(values.valid)
    if isinstance(values, PackedValues) and values.length > sampling.SAMPLE_ROWS:
        return _unpacked(runtime, values)
    if isinstance(values, DeviceValues):
        # With so few rows the sample is all of them, and that is fetched in any case.
        is_few = values.length <= sampling.SAMPLE_ROWS
        return Values(values.dense, values.dtype) if is_few else values
    is_text = type(values) is Values and values.dtype is TEXT
    if is_text and scale * values.text_bytes >= UPLOAD_TEXT_BYTES:
        return TextForKernels(runtime, values.dense, values.length)
    is_many = scale * values.length >= UPLOAD_ROWS and values.length > sampling.SAMPLE_ROWS
    if not (is_many and values.dtype.is_number):
        return values
    if isinstance(values, ChunkedValues):
        chunks, valid = values.chunks, values.valid
    elif type(values) is Values:
        chunks, valid = [vectors.to_storage(values.dense, values.dtype)], None
    else:
        return values  # Codes or runs, which are placed when they become children.
    with runtime.activate():
        buffer = runtime.upload(*chunks)
    placed = stored(runtime, buffer, values.dtype, is_own=True).filled(valid)
    if "bounds" in vars(values):
        placed.bounds = values.bounds
    return placed


def settled(values: Values, scale: float) -> Values:
    """Takes values that are on the GPU, and fetches those that `place` would not put there."""
    if values.dtype is TEXT:
        is_many = scale * values.text_bytes >= UPLOAD_TEXT_BYTES
    else:
        is_many = scale * values.length >= UPLOAD_ROWS and values.dtype.is_number
    is_kept = is_many and values.length > sampling.SAMPLE_ROWS
    return values if is_kept else Values(values.dense, values.dtype)


def _unpacked(runtime: Runtime, packed: PackedValues) -> Values:
    """Decoded once, so that encoders use the kernels that they have for plain numbers."""
    bits, layout, dtype = packed.bits, packed.layout, packed.dtype
    uploaded = row_kernels.upload(runtime, bits)

    def read(layout: row_bits.Layout, dtype: DType) -> DeviceValues:
        reader = row_kernels.reader(uploaded, bits, layout, dtype)
        return DeviceValues(runtime, computed(reader, dtype, bits.rows, uploaded))

    if layout.value(2**bits.width - 1) > dtype.high:
        # Counted from the least value of a type that holds them, offsets keep their order.
        wide = U64 if bits.width <= 64 else I128
        offsets = read(row_bits.Layout(bits.width, wide.low, 1), wide).filled(packed.valid)
        row_bits.check(layout.value(offsets.bounds[1] - wide.low), dtype, packed.label)
    values = read(layout, dtype)
    return decoded(runtime, values.node) if packed.valid is None else values.filled(packed.valid)
