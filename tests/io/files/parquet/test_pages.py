"""Pages that no writer here makes, put together by hand and given to the kernels."""

import io
import re
import struct

import numpy as np
import pyarrow as pa
import pytest

from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.cuda.compiler import compile_source
from gpu_encodings.backends.gpu.cuda.source import assemble
from gpu_encodings.backends.gpu.parquet import decompress, gather, pages, unpack
from gpu_encodings.backends.gpu.parquet.gather import PagedRows, Target
from gpu_encodings.backends.gpu.parquet.pages import DESCRIPTION, Physical
from gpu_encodings.backends.gpu.parquet.records import Arena, DamagedChunkError, Form
from gpu_encodings.backends.gpu.parquet.unpack import Encoding
from gpu_encodings.backends.gpu.primitives import encode
from gpu_encodings.backends.policies.tables import Table
from gpu_encodings.core.dtypes import I8, I16, I64, U8, U32, U64
from gpu_encodings.encodings import sampling
from tests.spy import metered

INT32, STRUCT = 5, 12
CODECS = {name: number for number, name in decompress.CODECS.items()}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, kind, value):
    return bytes([kind]) + varint(2 * number) + value


def integers(*values):
    return b"".join(field(n, INT32, varint(2 * each)) for n, each in enumerate(values, 1))


def page(body, rows, encoding=Encoding.PLAIN, levels=Encoding.RLE, size=None, kind=0, extra=b""):
    inner = field(5 + kind, STRUCT, integers(rows, encoding, levels, levels) + b"\0")
    sizes = len(body) if size is None else size, len(body)
    return integers(kind, *sizes) + extra + inner + b"\0" + body


def ingested(device, data, rows, dtype=U8, codec="", **described):
    """By default each byte is a value."""
    runtime, chunk = devices.resolve(device).runtime, np.zeros(1, DESCRIPTION)
    usual = {"physical": Physical.FIXED_BYTES, "form": Form.UNSIGNED_LITTLE, "least": 1, "most": 1}
    sizes = {"rows": rows, "size": len(data), "codec": CODECS[codec]}
    for name, value in (usual | sizes | described).items():
        chunk[name] = value
    with runtime.activate():
        stored = runtime.upload(np.frombuffer(data + bytes(-len(data) % 16), np.uint8))
        (column,) = unpack.unpack(Arena(runtime, 1 << 30), stored, chunk, np.array([0]), rows, 1)
    return PagedRows.of(Target(dtype, False, 0), column, rows, None).ingest(1)


def decoded(device, data, rows, *dtype, **described):
    values, validity = ingested(device, data, rows, *dtype, **described)
    dense = values.dense.tolist()
    valid = validity.dense if validity else [True] * rows
    return [value if is_valid else None for value, is_valid in zip(dense, valid, strict=True)]


def literal(data, size_bytes=4):
    return bytes([(59 + size_bytes) * 4]) + (len(data) - 1).to_bytes(size_bytes, "little") + data


def copy(back, size):
    return bytes([(size - 1) * 4 + 3]) + struct.pack("<I", back)


def unsnapped(device, stream, size):
    return bytes(decoded(device, page(stream, size, size=size), size, codec="snappy"))


NOISE = np.random.default_rng(0).bytes(70_000)


@pytest.mark.parametrize(
    "elements",
    [
        [literal(b"abc", 1), copy(1, 64), copy(66, 9), literal(b"d", 2), copy(3, 1), copy(2, 33)],
        [literal(NOISE, 3), copy(5, 9)],
        [literal(NOISE[:65536]), literal(b"x"), copy(65537, 64)],
        [literal(NOISE[:65530]), copy(7, 7), literal(b"x")],
    ],
    ids=["overlaps", "literal in two fragments", "copy from another", "copy in two fragments"],
)
def test_snappy_need_not_come_from_the_usual_compressor(kernel_device, elements):
    size = sum(e[0] // 4 + 1 if e[0] % 4 else len(e) - (e[0] // 4 - 58) for e in elements)
    stream = varint(size) + b"".join(elements)
    assert unsnapped(kernel_device, stream, size) == pa.decompress(stream, size, "snappy", True)


def test_a_long_page_is_decompressed_in_fragments(kernel_device):
    data = NOISE[:60_000] + b"".join(b"row %d, " % row for row in range(1200)) + NOISE[:62_000]
    assert unsnapped(kernel_device, pa.compress(data, "snappy", True), len(data)) == data


@pytest.mark.parametrize(
    "stream",
    [
        b"\x05" + literal(b"abcd"),
        b"\x04" + literal(b"abc"),
        b"\x04" + literal(b"abcde"),
        b"\x04" + literal(b"abcd")[:-1],
        b"\x04" + literal(b"a") + copy(0, 3),
        b"\x04" + literal(b"a") + copy(2, 3),
        b"\x04" + literal(b"a") + copy(2**32 - 1, 3),
        b"\x04\xfc\xff\xff\xff\xff" + literal(b"abcd"),
        b"\xff" * 20,
    ],
)
def test_snappy_that_contradicts_itself_is_refused(kernel_device, stream):
    with pytest.raises(DamagedChunkError, match="not valid Snappy"):
        unsnapped(kernel_device, stream, 4)


@pytest.mark.parametrize("codec", list(CODECS)[1:])
@pytest.mark.parametrize("claimed", [9, 11, 2**31 - 1])
def test_a_page_must_expand_to_the_size_that_it_claims(kernel_device, codec, claimed):
    body = pa.compress(bytes(10), codec, True)
    with metered(kernel_device) as memory, pytest.raises(DamagedChunkError, match="claims"):
        decoded(kernel_device, page(body, 9, size=claimed), 9, codec=codec)
    assert memory.peak < 10_000


def test_a_footer_cannot_vouch_for_more_than_zstandard_could_give(kernel_device):
    data = page(pa.compress(bytes(10), "zstd", True), 9, size=1 << 20)
    with pytest.raises(DamagedChunkError, match="more bytes than it could hold"):
        decoded(kernel_device, data, 9, codec="zstd", claimed=1 << 20)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (page(b"ab", 2**31 - 1, kind=2) + page(b"ab", 2), "dictionary claims more"),
        (page(b"a", 1, kind=2) * 2 + page(b"ab", 2), "two dictionaries"),
        (page(b"\1\4\0", 2, Encoding.RLE_DICTIONARY), "dictionary is missing"),
        (page(b"a", 1, kind=2) + page(b"\1\4\1", 2, Encoding.RLE_DICTIONARY), "not in its dict"),
        (page(b"abc", 3), "more rows"),
        (page(b"a", 2), "does not hold the values"),
        (page(b"a", 1), "header is malformed"),
        (page(b"ab", 2)[:-1], "past the end"),
        (page(b"ab", 2, 77), "encoding"),
        (page(b"ab", 2, extra=field(20, STRUCT, b"\x1c" * 99 + bytes(100))), "header is malformed"),
        (page(b"ab", 2, extra=field(20, 9, b"\xf3" + varint(2**62))), "header is malformed"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_pages_that_contradict_each_other_are_refused(kernel_device, data, reason):
    with metered(kernel_device) as memory, pytest.raises(DamagedChunkError, match=reason):
        decoded(kernel_device, data, 2)
    assert memory.peak < 10_000


def test_what_a_later_format_adds_is_passed_over(kernel_device):
    booleans, structs = b"\x21\1\2", b"\x2c" + (field(1, 8, b"\3abc") + b"\0") * 2
    mapping = b"\2\x87" + (b"\1k" + bytes(8)) * 2
    extra = field(20, 9, booleans) + field(21, 9, structs) + field(300, 11, mapping)
    data = (
        page(b"index", 0, kind=1) + page(b"", 0) + page(b"ab", 2, extra=extra + field(22, 1, b""))
    )
    assert decoded(kernel_device, data, 2) == list(b"ab")


def test_levels_may_be_packed_without_runs(kernel_device):
    data = page(b"\x81\x81abcd", 16, levels=Encoding.BIT_PACKED)
    gap = [None] * 6
    assert decoded(kernel_device, data, 16, is_optional=1) == [97, *gap, 98, 99, *gap, 100]


def test_a_decimal_may_have_any_length_that_its_type_holds(kernel_device):
    described = {"physical": Physical.BYTES, "form": Form.SIGNED_BIG, "most": 8}
    data = page(b"\1\0\0\0\xff" + b"\3\0\0\0\0\x80\1", 2)
    assert decoded(kernel_device, data, 2, I64, **described) == [-1, 0x8001]
    for body in (bytes(4), b"\x09" + bytes(12)):
        with pytest.raises(DamagedChunkError, match="impossible size"):
            decoded(kernel_device, page(body, 1), 1, I64, **described)


@pytest.mark.parametrize("dtype", [I8, U8, I16, U32, I64, U64], ids=str)
def test_the_encoder_is_given_a_true_sample_and_bounds(kernel_device, monkeypatch, dtype):
    monkeypatch.setattr(encode, "UPLOAD_ROWS", 1)
    numbers = np.random.default_rng(0).integers(
        dtype.low // 2, dtype.high - 9, 18_500, dtype.storage
    )
    data, sizes = page(numbers.tobytes(), len(numbers)), {"least": dtype.size, "most": dtype.size}
    values, _ = ingested(kernel_device, data, len(numbers), dtype, **sizes)
    assert vars(values)["bounds"] == (numbers.min(), numbers.max())
    assert np.array_equal(vars(values)["sample"], sampling.take(numbers))


KERNELS = [pages._WALK, pages._CHECK, decompress._SPLIT, decompress._COPY]
KERNELS += [decompress._DECOMPRESS_ZSTD, unpack._UNPACK, unpack._JOIN, gather._GATHER]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_a_kernel_compiles_for_a_gpu_and_spills_no_registers(kernel):
    pytest.importorskip("cuda.core")
    report = io.StringIO()
    policy = Table().row("ParquetPolicy").policy
    cubin = compile_source(assemble(kernel, policy, None, ()), "sm_90", report)
    assert cubin.startswith(b"\x7fELF")
    assert set(re.findall(r"(\d+) bytes spill", report.getvalue())) == {"0"}
