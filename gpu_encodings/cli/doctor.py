"""`doctor`: what is here, whether it works, and what to install."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib import metadata
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings.api.describe import size
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.gpu.cuda import compiler, tiers
from gpu_encodings.backends.policies.environment import table_in_use
from gpu_encodings.cli.failures import one_line
from gpu_encodings.cli.layout import count, grid, say
from gpu_encodings.core.errors import DeviceError
from gpu_encodings.core.process.disk_cache import cache_folder

# Each extra's purpose, and its packages with their least versions, as in pyproject.toml.
EXTRAS: dict[str, tuple[str, dict[str, str]]] = {
    "cuda12": ("GPUs, CUDA 12", {"cupy-cuda12x": "14.2", "cuda-core": "1.2"}),
    "cuda13": ("GPUs, CUDA 13", {"cupy-cuda13x": "14.2", "cuda-core": "1.2"}),
    "zstd-cuda12": ("Zstd, CUDA 12", {"nvidia-libnvcomp-cu12": "6"}),
    "zstd-cuda13": ("Zstd, CUDA 13", {"nvidia-libnvcomp-cu13": "6"}),
    "duckdb": ("SQL", {"duckdb": "2.0"}),
    "polars": ("Polars", {"polars": "2.2"}),
    "dask": ("Clusters", {"distributed": "2026.1"}),
    "datafusion": ("DataFusion", {"datafusion": "55"}),
    "udf": ("Python functions", {"numba-cuda": "0.30.4", "numba": "0.64"}),
    "vortex": ("Vortex files", {"vortex-data": "0.97"}),
    "delta": ("Delta Lake tables", {"deltalake": "1.7"}),
    "demo": ("TPC-H beside DuckDB", {"duckdb": "2.0", "tpchgen-cli": "4"}),
}
# The first version of a package that its extra no longer admits.
TOO_NEW = {
    "duckdb": "2.1",
    "numba-cuda": "0.31",
    "nvidia-libnvcomp-cu12": "7",
    "nvidia-libnvcomp-cu13": "7",
    "polars": "2.3",
}
_CAPABILITY = (75, 76)  # The CUdevice_attribute of the major and of the minor number.
_CACHE_VARIABLE = "GPU_ENCODINGS_CACHE_DIR"


class Driver(NamedTuple):
    cuda: int  # Such as 13000.
    gpus: list[str]
    fault: str = ""


def run() -> None:
    driver = find_driver()
    _fact("Version", f"gpu-encodings {ge.__version__}")
    _fact("Python", f"{platform.python_version()} ({sys.executable})")
    _fact("Libraries", f"NumPy {np.__version__}, pyarrow {pa.__version__}, {_nvrtc()}")
    _fact("Cache", _cache())
    _fact("Driver", _driver(driver))
    faults = [driver.fault] if driver and driver.fault else []
    gpus = driver.gpus if driver else []
    for index, gpu in enumerate(gpus):
        _fact(f"cuda:{index}", gpu)
        try:
            probe(f"cuda:{index}")
        except Exception as error:  # CuPy, NVRTC and the driver each raise their own.
            faults.append(f"cuda:{index} is unusable: {one_line(error)}")
            _fact("", "cannot run a kernel")
        else:
            _fact("", "compiled and ran a kernel, and its answer is right")
            _fact("", f"policies: {_table(f'cuda:{index}')}")
    if not gpus:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
        _fact("GPU", f"none{hint}, so work runs on the CPU")
    say("", *grid([("extra", "for", "state"), *_extras(driver)]))
    if faults:
        raise DeviceError(faults[0])


def _fact(name: str, text: str) -> None:
    say(f"{name:<11}{text}")


def _driver(driver: Driver | None) -> str:
    if driver is None:
        return "no NVIDIA driver was found"
    return driver.fault or f"for CUDA {driver.cuda // 1000}.{driver.cuda % 1000 // 10}"


def find_driver() -> Driver | None:
    """Asks the driver itself, which needs no package."""
    try:
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version, gpus = ctypes.c_int(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    status = cuda.cuInit(0)
    if status not in devices.WORKING_DRIVER:
        name = ctypes.c_char_p(b"unknown")
        cuda.cuGetErrorName(status, ctypes.byref(name))
        cause = f"error {status}, {(name.value or b'unknown').decode()}"
        return Driver(version.value, [], f"the driver does not start ({cause}): see nvidia-smi")
    cuda.cuDeviceGetCount(ctypes.byref(gpus))
    return Driver(version.value, [_gpu(cuda, index) for index in range(gpus.value)])


def _gpu(cuda: ctypes.CDLL, index: int) -> str:
    device = ctypes.c_int()
    memory = ctypes.c_size_t()
    name = ctypes.create_string_buffer(256)
    major, minor = ctypes.c_int(), ctypes.c_int()
    cuda.cuDeviceGet(ctypes.byref(device), index)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    for number, attribute in zip((major, minor), _CAPABILITY, strict=True):
        cuda.cuDeviceGetAttribute(ctypes.byref(number), attribute, device)
    capability = f"compute capability {major.value}.{minor.value}"
    return f"{name.value.decode(errors='replace')}, {size(memory.value)}, {capability}"


def probe(device: str) -> None:
    """A filtered sum of packed values, with an empty cache, which cannot hide a broken compiler."""
    values = np.random.default_rng(0).integers(0, 1000, 10_000)
    table, x = ge.table({"x": values}, device="cpu"), ge.col("x")
    usual = os.environ.get(_CACHE_VARIABLE)
    with tempfile.TemporaryDirectory() as folder, tiers.full_builds_only():
        os.environ[_CACHE_VARIABLE] = folder
        try:
            found = table.to_device(device).filter(x < 500).agg(x.sum()).to_arrow()[0][0].as_py()
        finally:
            del os.environ[_CACHE_VARIABLE]
            if usual is not None:
                os.environ[_CACHE_VARIABLE] = usual
    if found != (expected := values[values < 500].sum()):
        raise DeviceError(f"a kernel gave the sum {found}, where {expected} is right")


def _table(device: str) -> str:
    backend = devices.resolve(device)
    assert isinstance(backend, CudaBackend)
    table = table_in_use(backend.runtime.capability, backend.runtime.model)
    return f"{table}{'' if table.saved else ' (`gpu-encodings tune` measures this GPU)'}"


def _nvrtc() -> str:
    try:
        return "NVRTC {}.{}".format(*compiler.compiler_version())
    except (ImportError, RuntimeError):
        return "no NVRTC"


def _cache() -> str:
    folder = cache_folder().absolute()
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        return f"{folder} cannot be written, so no new kernel is kept: set {_CACHE_VARIABLE}"
    kernels = [path.stat().st_size for path in folder.glob("*.cubin")]
    return f"{folder} ({count(len(kernels), 'kernel')}, {size(sum(kernels))})"


def _extras(driver: Driver | None) -> Iterator[tuple[str, str, str]]:
    # Two builds of CuPy break each other, so the one that does not fit is marked.
    unfit = None
    if driver and driver.cuda:
        unfit = "cuda12" if driver.cuda >= 13000 else "cuda13"
    for extra, (purpose, packages) in EXTRAS.items():
        found = {name: _version(name) for name in packages}
        if all(_is_admitted(name, found[name], least) for name, least in packages.items()):
            versions = ", ".join(f"{name} {version}" for name, version in found.items())
            state = f"present ({versions})"
        else:
            # The project is in no package index, where its name could mean another's package.
            state = f'in a clone: pip install ".[{extra}]"'
        if unfit and unfit in extra:
            state += " (not for this driver)"
        yield extra, purpose, state


def _is_admitted(package: str, version: str, least: str) -> bool:
    if package in TOO_NEW and _numbers(version) >= _numbers(TOO_NEW[package]):
        return False
    return _numbers(version) >= _numbers(least)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]
