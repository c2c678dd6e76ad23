"""Benchmarks go through the public interface and check their answers. None asserts a time.

pytest-benchmark gives each call's wall time, and `recording.py` keeps each test's row of figures.
"""

import importlib
import os
import re
import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pytest

import gpu_encodings as ge
from benches import sweep
from benches.recording import Recorder
from benches.report.rows import DEVICE, FLOOR, WALL, Row
from benches.workloads.workload import Sizes
from gpu_encodings.backends import devices
from gpu_encodings.backends.policies import store
from tests import lineitem

ON_GPU = devices.driver()[0] > 0


def pytest_addoption(parser):
    parser.addoption("--rows", type=int, default=1 << 28 if ON_GPU else 1 << 22)
    parser.addoption("--scale-factor", type=float, default=10 if ON_GPU else 1, help="of lineitem")
    parser.addoption("--copies", type=int, default=10 if ON_GPU else 1, help="of lineitem")
    parser.addoption("--rounds", type=int, default=15 if ON_GPU else 5, help="of a quick job")
    parser.addoption("--record", type=Path, help="a file of rows for `python -m benches.report`")
    parser.addoption("--sweep", action="store_true", help="also time other launch policies")
    parser.addoption("--tuned", action="store_true", help="use what `gpu-encodings tune` saved")


def pytest_configure(config):
    recorder = Recorder(config.getoption("record"), _sizes(config), _gpu)
    config.pluginmanager.register(recorder, "recorder")
    # Otherwise figures would depend on who last tuned this machine.
    if not config.getoption("tuned"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ[store.FOLDER_VARIABLE] = folder.name


def _sizes(config):
    return Sizes(*map(config.getoption, Sizes._fields))


def _gpu():
    return importlib.import_module("benches.gpu") if ON_GPU else None


@pytest.fixture(scope="session")
def gpu():
    """The module of GPU tools, or None."""
    return _gpu()


@pytest.fixture(scope="session")
def sizes(request):
    return _sizes(request.config)


@pytest.fixture(scope="session")
def rows(request):
    return request.config.getoption("rows")


@pytest.fixture(scope="session")
def scale_factor(request):
    return request.config.getoption("scale_factor")


@pytest.fixture(scope="session")
def copies(request):
    return request.config.getoption("copies")


@pytest.fixture(scope="session")
def rounds(request):
    return request.config.getoption("rounds")


@pytest.fixture(scope="session")
def xp(gpu):
    """Where inputs and expected answers are made."""
    return gpu.cupy if gpu else np


@pytest.fixture
def integers(xp):
    generator = xp.random.default_rng(1)
    return lambda limit, count: generator.integers(0, limit, count, dtype=xp.int32)


@pytest.fixture(scope="session")
def lineitem_file(scale_factor):
    return lineitem.path(scale_factor)


def host(values):
    if isinstance(values, np.ndarray):
        return values
    import cupyx

    # Pinned memory is pooled, and new pages would take longer than the copy.
    return values.get(out=cupyx.empty_pinned(values.shape, values.dtype))


def assert_equal(result, expected):
    if isinstance(expected, np.ndarray):
        assert np.array_equal(result.to_arrow().to_numpy(), expected)
    else:
        cupy = _gpu().cupy
        assert cupy.array_equal(cupy.from_dlpack(result.canonicalize()), expected)


@pytest.fixture
def wall_ms(rounds):
    """The median time of a warm call that is not the benchmark's own. It may be None."""

    def timed(call):
        if call is None:
            return None
        call()
        ge.wait_for_kernels()
        return statistics.median(timeit.repeat(call, number=1, repeat=min(rounds, 5))) * 1e3

    return timed


@pytest.fixture
def timed(benchmark, rounds):
    """Gives the result of the benchmark's own call, and its median time in ms."""

    def timed(call, most_rounds=rounds, warmups=1):
        for _ in range(0 if benchmark.disabled else warmups):
            call()
        ge.wait_for_kernels()
        result = benchmark.pedantic(call, rounds=min(rounds, most_rounds))
        # A disabled benchmark has run once, untimed, and `record` will drop its row.
        return result, np.nan if benchmark.disabled else benchmark.stats.stats.median * 1e3

    return timed


def _encodings(arrays):
    trees = "\n".join(each.tree() for each in arrays)
    return list(dict.fromkeys(re.findall(r"(?m)^\s*(?:\w+: )?([A-Z]\w+)\(", trees)))


@pytest.fixture
def record(benchmark, request):
    """Takes the job's title, then the other fields of its `Row`."""

    def record(title, figures, inputs=(), **more):
        if not benchmark.disabled:
            name = request.node.name.removeprefix("test_")
            module = request.path.stem.removeprefix("test_")
            row = Row(name, module, title, figures, _encodings(inputs), **more)
            request.config.pluginmanager.get_plugin("recorder").unchecked[request.node.nodeid] = row

    return record


@pytest.fixture
def measure(benchmark, timed, wall_ms, record, gpu, request):
    """Times a job that launches kernels, and returns its result.

    `moved` gives the bytes of its floor from its result, by default those of its inputs. `peers` is
    called only on a GPU, and gives device times by name. `wall_peers` are calls, by name.
    """

    def measure(
        title, call, *, inputs, moved=None, ceiling="read", policy=None, peers=dict, wall_peers=None
    ):
        result, wall = timed(call, warmups=3 if gpu else 1)
        if benchmark.disabled:
            return result
        size = sum(each.nbytes for each in inputs)
        figures, more = {"MB": size / 1e6, WALL: wall}, {}
        if gpu:
            device, kernels = gpu.library_ms(call)
            floor = (moved(result) if moved else size) / gpu.ceilings()[ceiling]
            figures |= {DEVICE: device, FLOOR: floor}
            if request.config.getoption("sweep") and policy:
                kernels |= sweep.quickest(gpu, call, policy)
            more = {"kernels": kernels, "peers": peers()}
        times = {name: wall_ms(peer) for name, peer in (wall_peers or {}).items()}
        record(title, figures, inputs, wall_peers=times, **more)
        return result

    return measure
