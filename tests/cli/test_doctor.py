import ctypes
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import gpu_encodings as ge
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.policies import environment, store
from gpu_encodings.backends.policies.tables import Row, Table
from gpu_encodings.cli import doctor
from gpu_encodings.testing.host.runtime import HostRuntime
from tests.targets import HOST

DRIVER = """
#include <cstdlib>
#include <cstring>
extern "C" {
int cuInit(int) { return atoi(getenv("DRIVER_STATUS")); }
int cuDriverGetVersion(int* version) { *version = 12040; return 0; }
int cuGetErrorName(int, const char** name) { *name = "MISMATCH"; return 0; }
int cuDeviceGetCount(int* count) { *count = !cuInit(0); return 0; }
int cuDeviceGet(int* device, int) { *device = 0; return 0; }
int cuDeviceGetName(char* name, int, int) { strcpy(name, "Model 1"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { *bytes = 80000000000; return 0; }
int cuDeviceGetAttribute(int* value, int which, int) { *value = which == 75 ? 8 : 6; return 0; }
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "driver.so"
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    return ctypes.CDLL(str(path))


@pytest.fixture
def driver(library, monkeypatch):
    """Installs a driver that starts with the status given, or none, and no CuPy."""

    def install(status):
        def load(name):
            if status is None:
                raise OSError(name)
            return library

        monkeypatch.setenv("DRIVER_STATUS", str(status))
        monkeypatch.setattr(ctypes, "CDLL", load)
        monkeypatch.setattr(doctor, "_nvrtc", lambda: "no NVRTC")
        monkeypatch.setattr(devices, "driver", devices.driver.__wrapped__)
        monkeypatch.setattr(devices, "BACKENDS", {"cpu": devices.CPU})
        monkeypatch.setitem(sys.modules, "gpu_encodings.backends.gpu.cuda.cupy_runtime", None)

    return install


@pytest.mark.parametrize(("status", "line"), [(None, "no NVIDIA driver"), (100, "for CUDA 12.4")])
def test_no_gpu_is_no_failure(cli, driver, status, line):
    driver(status)
    text = cli("doctor").text
    assert line in text
    assert "work runs on the CPU" in text


def test_a_gpu_without_cupy_fails_with_what_to_install(cli, driver):
    driver(0)
    done = cli("doctor")
    assert b"Model 1, 80 GB, compute capability 8.6" in done.data
    assert re.search(rb"\ncuda13 .*not for this driver", done.data)
    assert "[cuda12]" in done.error


def test_a_driver_that_does_not_start_fails(cli, driver):
    driver(803)
    assert "error 803, MISMATCH" in cli("doctor").error


def test_a_working_gpu_runs_a_kernel(cli, monkeypatch):
    monkeypatch.setattr(doctor, "find_driver", lambda: doctor.Driver(13000, ["Model 1"]))
    runtime = HostRuntime()
    monkeypatch.setitem(devices.BACKENDS, "cuda:0", CudaBackend(HOST, runtime))
    before = dict(os.environ)
    assert "compiled and ran a kernel" in cli("doctor").text
    assert runtime._kernels
    assert dict(os.environ) == before


def test_the_table_in_use_is_named(cli, monkeypatch, tuned_folder):
    monkeypatch.setattr(doctor, "find_driver", lambda: doctor.Driver(13000, ["Model 1"]))
    monkeypatch.setattr(doctor, "probe", lambda device: None)
    runtime = HostRuntime()
    monkeypatch.setitem(devices.BACKENDS, "cuda:0", CudaBackend(HOST, runtime))
    assert "policies: the shipped sm_90 table" in cli("doctor").text
    runtime.capability = (8, 9)
    assert "policies: the untuned defaults (`gpu-encodings tune`" in cli("doctor").text
    store.save(Table(saved={"ReducePolicy": Row(ge.ReducePolicy())}), (8, 9), runtime.model)
    environment.reload_tables()
    assert f"1 of 39 rows from {tuned_folder}" in cli("doctor").text


def test_a_real_gpu_passes(gpu):
    command = [sys.executable, "-m", "gpu_encodings", "doctor"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"cuda:0 +.+ GB, compute capability .+\n +compiled and ran", done.stdout)


def test_extras_that_are_missing_or_of_another_version_come_with_a_command(
    cli, driver, monkeypatch
):
    driver(None)
    versions = {"duckdb": "1.5.0", "polars": "2.10.0", "deltalake": "1.10.1"}
    monkeypatch.setattr(doctor, "_version", lambda package: versions.get(package, ""))
    text = cli("doctor").text
    assert "present (deltalake 1.10.1)" in text
    assert set(re.findall(r'pip install "\.\[(.*)\]"', text)) == {*doctor.EXTRAS} - {"delta"}


def test_the_extras_are_those_of_the_package():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert extras.keys() - {"test", "lint"} == doctor.EXTRAS.keys()
    for extra, (_, packages) in doctor.EXTRAS.items():
        least = dict(
            re.findall(r"([\w-]+)(?:\[\w+\])?[>=]=(\d+(?:\.\d+)*)", " ".join(extras[extra]))
        )
        assert packages.items() <= least.items()
        for required in map(Requirement, extras[extra]):
            if required.name in packages:
                newest = doctor.TOO_NEW.get(required.name, "9999")
                assert (newest in required.specifier) == (required.name not in doctor.TOO_NEW)


def test_the_cache_is_counted_or_found_unwritable(cli, driver, monkeypatch):
    driver(None)
    Path("a.cubin").write_bytes(b"123")
    monkeypatch.setenv("GPU_ENCODINGS_CACHE_DIR", ".")
    assert "(1 kernel, 3 B)" in cli("doctor").text
    monkeypatch.setenv("GPU_ENCODINGS_CACHE_DIR", "a.cubin/below")
    assert "cannot be written" in cli("doctor").text
