import ctypes
import gc
import importlib.util
import os
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends import devices
from gpu_encodings.io.exchange import structs
from tests.errors import refused

ROWS = np.arange(3000)
COLUMNS = {"a": ROWS * 7919 % 1000 - 500, "b": ROWS // 100, "c": ROWS % 64 / 4}
MATRIX = np.column_stack(list(COLUMNS.values()))


def on_host(tensor):
    return np.from_dlpack(tensor, device="cpu")


@pytest.mark.host_subset("dtype", one_in=4)
@pytest.mark.parametrize("dtype", ["float32", None, pa.float16(), np.int16, bool, pa.float64()])
def test_a_tensor_is_rows_by_columns(dtype, device):
    tensor = ge.table(COLUMNS, device=device).slice(7, 2500).to_tensor(dtype)
    expected = MATRIX[7:2507]
    expected = (np.rint(expected) if dtype is np.int16 else expected).astype(tensor.dtype)
    assert tensor.dtype == (dtype.to_pandas_dtype() if isinstance(dtype, pa.DataType) else dtype)
    assert (tensor.shape, tensor.device) == ((2500, 3), device)
    assert on_host(tensor).flags.c_contiguous
    assert np.array_equal(on_host(tensor), expected)
    assert np.array_equal(np.asarray(tensor), expected)


def test_a_tensor_is_made_and_shared_without_a_download(kernel_device, monkeypatch):
    table = ge.table(COLUMNS, device=kernel_device).slice(7, 2500)
    runtime = devices.resolve(kernel_device).runtime
    table.to_tensor("float32")  # Loading a kernel downloads its layout.
    monkeypatch.setitem(vars(runtime), "download", None)
    tensor = table.to_tensor("float32")
    capsule = tensor.__dlpack__(max_version=(1, 0))
    managed = structs.inside(capsule, "dltensor_versioned", structs.DLManagedTensorVersioned)
    shared, interface = managed.dl_tensor, tensor.__cuda_array_interface__
    assert (shared.device_type, shared.device_id) == tensor.__dlpack_device__()
    assert (shared.device_type, managed.flags, shared.shape[:2]) == (2, 0, [2500, 3])
    assert not shared.strides or shared.strides[:2] == [3, 1]
    assert (interface["data"], interface["shape"]) == ((shared.data, False), (2500, 3))


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_tensor_never_shares_a_table_s_memory(rows, device):
    table = ge.table({"x": np.ones(rows)}, {"x": ge.Plain}, device)
    tensor = table.to_tensor()
    if device == "cpu":
        np.asarray(tensor)[:] = 0
    elif rows:
        devices.resolve(device).runtime.fill(tensor._values, 0)
    assert on_host(tensor).tolist() == [[0]] * rows
    assert table["x"].to_arrow().to_pylist() == [1] * rows


def test_a_copy_is_apart_and_an_export_outlives_its_tensor():
    tensor = ge.table(COLUMNS, device="cpu").filter(col("b") == 0).to_tensor()
    shared, copied = np.from_dlpack(tensor), np.from_dlpack(tensor, copy=True)
    ctypes.memset(copied.ctypes.data, 0, copied.nbytes)
    del tensor
    gc.collect()
    assert np.array_equal(shared, MATRIX[:100])


@pytest.mark.parametrize(
    ("columns", "dtype"),
    [
        ([pa.array([1], pa.int8()), pa.array([1], pa.uint8())], "int16"),
        ([pa.array([1], pa.float32()), [True]], "float32"),
        ([[Decimal("1.0")], [1]], "float64"),
        ([[True], [True]], "bool"),
    ],
)
def test_the_default_type_holds_every_column(columns, dtype):
    values = on_host(ge.table(dict(zip("ab", columns, strict=True)), device="cpu").to_tensor())
    assert (values.dtype, values.tolist()) == (dtype, [[1, 1]])


@pytest.mark.parametrize(
    ("columns", "dtype", "builtin", "match"),
    [
        ({"s": ["a"]}, None, TypeError, "column 's' has type string"),
        ({"n": [1, None]}, "float32", ValueError, "'n' has 1: .*fill_null"),
        ({"n": [2**53 + 1], "x": [0.5]}, None, ValueError, "which floats would round"),
        ({"n": [300]}, "int8", OverflowError, "int8"),
        ({"n": [1]}, "bfloat16", TypeError, "dtype must be"),
        ({"n": [1]}, pa.string(), TypeError, "dtype must be"),
        ({}, None, ValueError, "at least one column"),
    ],
)
def test_what_a_tensor_cannot_hold_is_refused(columns, dtype, builtin, match):
    with refused(builtin, match):
        ge.table(columns, device="cpu").to_tensor(dtype)


def test_a_tensor_is_not_pickled():
    with refused(TypeError, "np.asarray"):
        pickle.dumps(ge.table(COLUMNS, device="cpu").to_tensor())


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_gpu_libraries_take_a_tensor_and_keep_its_memory(library, gpu):
    module = pytest.importorskip(library)
    table = ge.table(COLUMNS, device=gpu)
    taken = module.from_dlpack(table.to_tensor(module.float32))
    gc.collect()
    # It would be given the same memory, had that been freed.
    other = table.select("c", "b", "a").to_tensor(module.float32)
    assert taken.tolist() == MATRIX.tolist()
    written = module.from_dlpack(other)
    written[:, 0] = 7
    assert written[0].tolist() == np.asarray(other)[0].tolist() == [7, 0, -500]


@pytest.mark.parametrize("library", ["cupy", "torch"])
@pytest.mark.parametrize(("rows", "dtype"), [(3000, "bool"), (1, "float16"), (0, "int64")])
def test_gpu_libraries_take_any_type_and_shape(library, rows, dtype, gpu):
    module = pytest.importorskip(library)
    taken = module.from_dlpack(ge.table(COLUMNS, device=gpu).head(rows).to_tensor(dtype))
    assert (str(taken.dtype).removeprefix("torch."), tuple(taken.shape)) == (dtype, (rows, 3))
    assert taken.tolist() == MATRIX[:rows].astype(dtype).tolist()


def test_cupy_views_a_tensor_by_its_array_interface(gpu):
    tensor = ge.table(COLUMNS, device=gpu).to_tensor()
    view = pytest.importorskip("cupy").asarray(tensor)
    assert view.data.ptr == tensor.__cuda_array_interface__["data"][0]
    assert view.tolist() == MATRIX.tolist()


def test_jax_takes_a_tensor(gpu):
    """It has a process of its own, since JAX starts threads and by default takes most of a GPU."""
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs JAX")
    script = f"""
import jax.numpy as jnp
import gpu_encodings as ge
tensor = ge.table({{"a": [1, 2], "b": [3, 4]}}, device="{gpu}").to_tensor(jnp.float32)
print(jnp.from_dlpack(tensor).tolist())
"""
    settings = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=settings
    )
    assert done.stdout == "[[1.0, 3.0], [2.0, 4.0]]\n", done.stderr
