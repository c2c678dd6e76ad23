"""Where tests run. GPU_ENCODINGS_TARGETS, such as "cpu,gpu", narrows the list."""

import os

import pytest

from gpu_encodings import devices

GPU = "cuda:0"
HOST = "cuda:999"  # The kernels, compiled for the host and run as fibers.

_available = {"cpu": "cpu", "host": HOST} | ({"gpu": GPU} if devices.driver()[0] else {})
_wanted = os.environ.get("GPU_ENCODINGS_TARGETS")
TARGETS = {name: _available[name] for name in _wanted.split(",")} if _wanted else _available


def skip_without_nvcomp(device):
    if device == GPU:
        pytest.importorskip("nvidia.libnvcomp", reason="needs nvCOMP")
