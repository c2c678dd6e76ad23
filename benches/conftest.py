"""Benchmarks go through the public interface and check their answers. None asserts a time.

pytest-benchmark gives each call's wall time. On a GPU, the summary adds its device time, its floor
(the bytes that it must move, over the ceiling measured in the same run) and its peers.
"""

import contextlib
import os
import statistics
import tempfile
import timeit

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings import devices
from gpu_encodings.tune import store
from tests import lineitem

ON_GPU = devices.driver()[0] > 0
_results = {}
_sizes = {}
_loads = {}
_tunings = []


def _shapes(shapes, tiles):
    return [(*shape, count) for shape in shapes for count in tiles]


# Threads, the least and the most blocks per multiprocessor, and tiles per warp.
CANDIDATES = {
    ge.DecodePolicy: _shapes(
        [(128, 8, 0), (128, 0, 8), (128, 6, 6), (128, 4, 4), (512, 2, 0)], [1]
    ),
    ge.ReducePolicy: _shapes([(256, 0, 0), (384, 0, 0), (512, 0, 0)], [8, 16]),
    ge.SelectPolicy: _shapes([(128, 0, 0), (128, 8, 0), (128, 12, 0)], [1, 2]),
    ge.ReduceByKeyPolicy: _shapes([(128, 0, 0), (128, 8, 0)], [1, 2, 4, 8]),
    ge.GroupByPolicy: _shapes([(128, 0, 0), (256, 0, 0), (512, 0, 0), (1024, 0, 0)], [2, 16]),
    None: [],
}


def pytest_addoption(parser):
    parser.addoption("--rows", type=int, default=1 << 28 if ON_GPU else 1 << 22)
    parser.addoption("--scale-factor", type=float, default=10 if ON_GPU else 1, help="of lineitem")
    parser.addoption("--copies", type=int, default=10 if ON_GPU else 1, help="of lineitem")
    parser.addoption("--sweep", action="store_true", help="also time other launch policies")
    parser.addoption("--tuned", action="store_true", help="use what `gpu-encodings tune` saved")


def pytest_configure(config):
    # Otherwise figures would depend on who last tuned this machine.
    if not config.getoption("tuned"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ[store.FOLDER_VARIABLE] = folder.name


@pytest.fixture(scope="session")
def rows(request):
    return request.config.getoption("rows")


@pytest.fixture(scope="session")
def gpu():
    """The module of GPU tools, or None."""
    if not ON_GPU:
        return None
    from benches import gpu

    return gpu


@pytest.fixture(scope="session")
def xp(gpu):
    """Where inputs and expected answers are made."""
    return gpu.cupy if gpu else np


@pytest.fixture
def integers(xp):
    generator = xp.random.default_rng(1)
    return lambda limit, count: generator.integers(0, limit, count, dtype=xp.int32)


@pytest.fixture(scope="session")
def lineitem_file(request):
    return lineitem.path(request.config.getoption("scale_factor"))


def host(values):
    return values if isinstance(values, np.ndarray) else values.get()


def assert_equal(result, expected):
    assert np.array_equal(result.to_arrow().to_numpy(), host(expected))


def _sweep(gpu, call, kind):
    times = {}
    for threads, blocks, most, tiles in CANDIDATES[kind]:
        with ge.tuning(kind(threads, tiles, blocks, most)), contextlib.suppress(ge.Error):
            times[f"{threads}/{blocks}-{most}/{tiles}"] = gpu.library_ms(call, rounds=5)[0]
    return times


def _wall_ms(call):
    return statistics.median(timeit.repeat(call, number=1, repeat=5)) * 1e3


@pytest.fixture
def measure(benchmark, gpu, request):
    """Times `call`, and returns its result."""

    def measure(call, *, inputs, moved, ceiling, policy, peers=dict, on_cpu=None):
        result = benchmark.pedantic(call, rounds=15 if gpu else 1, warmup_rounds=3 if gpu else 1)
        info = benchmark.extra_info
        info["trees"] = [each.tree() for each in inputs]
        info["input_bytes"] = sum(each.nbytes for each in inputs)
        if gpu and not benchmark.disabled:
            info["wall_ms"] = benchmark.stats.stats.median * 1e3
            info["device_ms"], info["kernels_ms"] = gpu.library_ms(call)
            info["ceiling_gb_s"] = {name: rate / 1e6 for name, rate in gpu.ceilings().items()}
            info["floor_ms"] = moved(result) / gpu.ceilings()[ceiling]
            info["peers_ms"] = {name: peer and gpu.peer_ms(peer) for name, peer in peers().items()}
            info["cpu_wall_ms"] = {name: p and _wall_ms(p) for name, p in (on_cpu or {}).items()}
            if request.config.getoption("sweep") and policy:
                info["sweep_ms"] = _sweep(gpu, call, policy)
            _results[request.node.name.removeprefix("test_")] = info
        return result

    return measure


@pytest.fixture
def report_sizes(benchmark, request):
    """Takes bytes by format, with None for one that was not measured."""

    def report(sizes):
        benchmark.extra_info["bytes"] = _sizes[request.node.callspec.id] = sizes

    return report


@pytest.fixture
def report_load(benchmark, request):
    """Takes figures by their names, which end in their units."""

    def report(figures):
        benchmark.extra_info.update(figures)
        _loads[request.node.name.removeprefix("test_")] = figures

    return report


@pytest.fixture
def report_tuning(benchmark):
    """Takes a row's name, its verdict, and each job's tuned and untuned ms and verdict."""

    def report(row, verdict, jobs):
        benchmark.extra_info.update(verdict=verdict, jobs=jobs)
        _tunings.append((row, verdict, jobs))

    return report


def pytest_terminal_summary(terminalreporter):
    if _tunings:
        _write_tunings(terminalreporter)
    if _loads:
        terminalreporter.section("loading")
        for name, figures in _loads.items():
            shown = ", ".join(f"{figure} {value:,.2f}" for figure, value in figures.items())
            terminalreporter.write_line(f"{name:24} {shown}")
    if _sizes:
        _write_sizes(terminalreporter)
    if _results:
        _write_times(terminalreporter)


def _write_tunings(terminalreporter):
    write = terminalreporter.write_line
    terminalreporter.section("tuned against untuned policies, device times in ms")
    write(f"{'':42} {'tuned':>7} {'untuned':>7}")
    for row, verdict, jobs in _tunings:
        write(f"{row:58}  {verdict}")
        for title, (tuned, untuned, each) in jobs.items():
            write(f"  {title:40} {tuned:7.3f} {untuned:7.3f}  {each}")
    slower = [row for row, verdict, _ in _tunings if "SLOWER" in verdict]
    write(f"{len(slower)} of {len(_tunings)} rows are slower when tuned. {', '.join(slower)}")


def _write_sizes(terminalreporter):
    terminalreporter.section("encoded sizes, in MB")
    for name, sizes in _sizes.items():
        figures = (
            f"{layout} not measured" if size is None else f"{layout} {size / 1e6:.2f}"
            for layout, size in sizes.items()
        )
        terminalreporter.write_line(f"{name:12} {', '.join(figures)}")


def _write_times(terminalreporter):
    write = terminalreporter.write_line
    terminalreporter.section("device times, in ms")
    ceilings = next(iter(_results.values()))["ceiling_gb_s"]
    write(", ".join(f"{name} ceiling {rate:,.0f} GB/s" for name, rate in ceilings.items()))
    write(f"{'':28} {'MB in':>6} {'device':>7} {'wall':>7} {'floor':>7} {'/floor':>6}  peers")
    for name, info in _results.items():
        device, floor = info["device_ms"], info["floor_ms"]
        peers = ", ".join(
            f"{peer} {ms:.3f} ({ms / ours:.2f}x)" if ms else f"{peer} not measured"
            for key, ours in (("peers_ms", device), ("cpu_wall_ms", info["wall_ms"]))
            for peer, ms in info[key].items()
        )
        times = f"{device:7.3f} {info['wall_ms']:7.3f} {floor:7.3f} {device / floor:6.2f}"
        write(f"{name:28} {info['input_bytes'] / 1e6:6.0f} {times}  {peers}")
        if len(info["kernels_ms"]) > 1:
            write(
                "    "
                + ", ".join(
                    f"{k.removeprefix('ge_')} {ms:.3f}" for k, ms in info["kernels_ms"].items()
                )
            )
        if "sweep_ms" in info:
            best = sorted(info["sweep_ms"].items(), key=lambda each: each[1])[:4]
            write("    threads/blocks/tiles: " + ", ".join(f"{p} {ms:.3f}" for p, ms in best))
