"""A GPU encodes to the very bytes that the CPU does."""

import re

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.backends.gpu.primitives import encode
from gpu_encodings.encodings import sampling
from gpu_encodings.execution.loading import partitioning
from gpu_encodings.testing import oracle, pools
from tests import samples
from tests.encodings.compress.shapes import ROWS, SHAPES
from tests.spy import watching

FEW_ROWS = sampling.SAMPLE_ROWS + 1030


@pytest.fixture(autouse=True)
def _always_upload(monkeypatch):
    monkeypatch.setattr(encode, "UPLOAD_ROWS", FEW_ROWS)
    monkeypatch.setattr(encode, "UPLOAD_TEXT_BYTES", FEW_ROWS)


def contents(array):
    """All that the partitions hold, in a form that can be compared."""

    def of_node(node):
        buffers = {name: (each.dtype, each.tobytes()) for name, each in node.buffers.items()}
        children = {name: of_node(child) for name, child in node.children.items()}
        return node.encoding, node.dtype, node.length, node.parameters, buffers, children

    return [
        (of_node(part.values), part.validity and of_node(part.validity), part.bounds, part.rising)
        for part in array.to_device("cpu")._column.partitions
    ]


def assert_same_bytes(array, source, tree=None):
    expected = ge.array(source, tree, "cpu")
    assert array.tree() == expected.tree()
    assert contents(array) == contents(expected)


@pytest.mark.parametrize("name", [name for name in SHAPES if "flags" not in name])
@pytest.mark.host_subset("name", one_in=2)
def test_the_chosen_tree_has_the_same_bytes(kernel_device, name):
    source = pa.array(SHAPES[name][0])
    chunked = pa.chunked_array([source[:1000], source[1000:1001], source[1001:]])
    with watching(kernel_device) as calls:
        array = ge.array(chunked, device=kernel_device)
    assert_same_bytes(array, source)
    packed = re.findall(r"BitPacked\(.*width=[1-9].* ([\d,]+) values", array.tree())
    assert ("ge_write_codes" in calls.names) == ("FSST" in array.tree())
    assert calls.names.count("ge_pack") >= packed.count(f"{ROWS:,}")


@pytest.mark.parametrize(
    ("type_name", "tree"),
    [
        ("int8", "canonical"),
        ("int16", "dictionary"),
        ("int32", "plain_delta"),
        ("uint64", "zigzag"),
        ("uint64", "delta"),
        ("int64", "tile_frame"),
        ("int64", "patched"),
        ("full_decimal", "dictionary"),
        ("full_decimal", "patched_zigzag"),
        ("full_decimal", "tile_frame"),
        ("wide_decimal", "sequence"),
        ("wide_decimal", "sparse"),
        ("float16", "run_end"),
        ("float64", "alp"),
        ("float64", "constant"),
    ],
)
def test_a_forced_tree_of_extreme_values_has_the_same_bytes(kernel_device, type_name, tree):
    kind, pool = pools.TYPES[type_name]
    source = oracle.arrow(pools.draw_rows(pool, FEW_ROWS, null_share=0.1), kind)
    recipe = samples.trees_for(kind)[tree]
    assert_same_bytes(ge.array(source, recipe, kernel_device), source, recipe)


@pytest.mark.parametrize("word_bits", [32, 64])
def test_one_kernel_packs_every_width(kernel_device, word_bits):
    rng = np.random.default_rng(0)
    with watching(kernel_device) as calls:
        for width in (1, 2, 7, 16, 31, 32, 33, 47, 63, 64):
            if width <= word_bits:
                source = rng.integers(2**width, size=FEW_ROWS, dtype=np.uint64)
                recipe = samples.packed(width, word_bits)
                assert_same_bytes(ge.array(source, recipe, kernel_device), source, recipe)
    assert sum("Pack<" in source for source in calls.sources) == 1


@pytest.mark.parametrize("count", [1, 16, 17, 4096, 4097])
def test_a_dictionary_of_any_size_has_the_same_bytes(kernel_device, count):
    source = (np.arange(FEW_ROWS, dtype=np.int32) % count - 5) * 3
    assert_same_bytes(ge.array(source, ge.Dictionary, kernel_device), source, ge.Dictionary)


@pytest.mark.parametrize(
    ("count", "shape", "is_nullable"),
    [
        (1, "only", False),
        (2, "{:09}", False),
        (700, "https://é.example/{:x}", True),
        (FEW_ROWS, "{:b}\0", False),
    ],
)
def test_kernels_make_the_same_dictionary_of_strings(kernel_device, count, shape, is_nullable):
    rows = np.arange(FEW_ROWS)
    strings = [shape.format(row * 7919 % count) for row in rows]
    source = pa.array(strings, mask=is_nullable & (rows % 7 == 0))
    with watching(kernel_device) as calls:
        array = ge.array(source, ge.Dictionary, kernel_device)
    assert calls.names.count("ge_number_text") == 1
    assert_same_bytes(array, source, ge.Dictionary)


def test_an_array_on_the_device_is_encoded_again_without_leaving_it(kernel_device, monkeypatch):
    source = SHAPES["nullable"][0]
    resident = ge.array(source, ge.Dictionary, kernel_device)[777:]
    runtime, fetched = resident._backend.runtime, []
    download = runtime.download
    monkeypatch.setattr(runtime, "download", lambda b: fetched.append(b.nbytes) or download(b))
    array = ge.array(resident, ge.FrameOfReference)
    # The sample, the validity, and up to three words for each tile from the survey.
    assert sum(fetched) < 8 * sampling.SAMPLE_ROWS + ROWS / 7 + 24 * ROWS / 1024
    assert_same_bytes(array, source[777:], ge.FrameOfReference)


def test_device_input_is_cut_by_its_bytes(kernel_device, monkeypatch):
    source = SHAPES["small"][0]
    resident = ge.array(source, ge.Plain, kernel_device)
    monkeypatch.setattr(partitioning, "PARTITION_BYTES", 8 * 32768)
    array = ge.array(resident, ge.BitPacked)
    assert [part.values.length for part in array._column.partitions] == [32768, 32768, 300]
    assert array.to_arrow() == pa.chunked_array([source])


@pytest.mark.parametrize("name", ["outliers", "few_floats", "random_floats", "dense_keys"])
def test_cupy_input_is_copied_and_has_the_same_bytes(gpu, name):
    import cupy

    source = SHAPES[name][0]
    resident = cupy.asarray(source)
    array = ge.array(resident)
    resident[:] = 0
    assert_same_bytes(array, source)


# Sampled, within a tile that is not, first in such a tile, and last.
@pytest.mark.parametrize("row", [None, 5, 2100, 2048, ROWS - 1])
@pytest.mark.parametrize("tree", [ge.Delta, ge.Dictionary, ge.RunEnd])
def test_one_row_can_refute_the_sample(kernel_device, tree, row):
    assert 2 not in sampling.tiles(ROWS)
    source = np.arange(ROWS) // 1024 * 3 if tree is not ge.Dictionary else np.arange(ROWS) % 256
    if row is not None:
        source[row] = -7
    for forced in (tree, None):
        assert_same_bytes(ge.array(source, forced, kernel_device), source, forced)
