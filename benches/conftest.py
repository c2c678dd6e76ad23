"""Benchmarks go through the public interface and check their answers. None asserts a time.

pytest-benchmark gives each call's wall time. On a GPU, the summary adds its device time, its floor
(the bytes that it must move, over the ceiling measured in the same run) and its peers.
"""

import dataclasses
import itertools

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings import devices
from gpu_encodings.tune.environment import policy_for

ON_GPU = devices.driver()[0] > 0
_results = {}


def pytest_addoption(parser):
    parser.addoption("--rows", type=int, default=1 << 28 if ON_GPU else 1 << 22)
    parser.addoption("--scale-factor", type=float, default=10 if ON_GPU else 1, help="of lineitem")
    parser.addoption("--copies", type=int, default=10 if ON_GPU else 1, help="of lineitem")
    parser.addoption("--sweep", action="store_true", help="also time other launch policies")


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


def host(values):
    return values if isinstance(values, np.ndarray) else values.get()


def assert_equal(result, expected):
    assert np.array_equal(result.to_arrow().to_numpy(), host(expected))


def _sweep(gpu, call, kind):
    default, times = policy_for(kind, devices.resolve("cuda").runtime.capability), {}
    shapes = (64, 0), (128, 0), (128, 8), (128, 12), (256, 0), (512, 0)
    for (threads, blocks), tiles in itertools.product(shapes, (1, 2, 4, 8, 16, 32)):
        policy = dataclasses.replace(
            default, threads=threads, blocks_per_sm=blocks, tiles_per_warp=tiles
        )
        with ge.tuning(policy):
            try:
                times[f"{threads}/{blocks}/{tiles}"] = gpu.library_ms(call)[0]
            except ge.Error:
                continue  # It needs more shared memory than there is.
    return times


@pytest.fixture
def measure(benchmark, gpu, request):
    """Times `call`, and returns its result."""

    def measure(call, *, inputs, moved, ceiling, policy, peers=dict):
        result = benchmark.pedantic(call, rounds=15 if gpu else 1, warmup_rounds=1)
        info = benchmark.extra_info
        info["trees"] = [each.tree() for each in inputs]
        info["input_bytes"] = sum(each.nbytes for each in inputs)
        if gpu:
            info["wall_ms"] = benchmark.stats.stats.median * 1e3
            info["device_ms"], info["kernels_ms"] = gpu.library_ms(call)
            info["ceiling_gb_s"] = {name: rate / 1e6 for name, rate in gpu.ceilings().items()}
            info["floor_ms"] = moved(result) / gpu.ceilings()[ceiling]
            info["peers_ms"] = {name: peer and gpu.peer_ms(peer) for name, peer in peers().items()}
            if request.config.getoption("sweep"):
                info["sweep_ms"] = _sweep(gpu, call, policy)
            _results[request.node.name.removeprefix("test_")] = info
        return result

    return measure


def pytest_terminal_summary(terminalreporter):
    if not _results:
        return
    write = terminalreporter.write_line
    terminalreporter.section("device times, in ms")
    ceilings = next(iter(_results.values()))["ceiling_gb_s"]
    write(", ".join(f"{name} ceiling {rate:,.0f} GB/s" for name, rate in ceilings.items()))
    write(f"{'':28} {'MB in':>6} {'device':>7} {'wall':>7} {'floor':>7} {'/floor':>6}  peers")
    for name, info in _results.items():
        device, floor = info["device_ms"], info["floor_ms"]
        peers = ", ".join(
            f"{peer} {ms:.3f} ({ms / device:.2f}x)" if ms else f"{peer} not measured"
            for peer, ms in info["peers_ms"].items()
        )
        times = f"{device:7.3f} {info['wall_ms']:7.3f} {floor:7.3f} {device / floor:6.2f}"
        write(f"{name:28} {info['input_bytes'] / 1e6:6.0f} {times}  {peers}")
        if len(info["kernels_ms"]) > 1:
            write(
                "    " + ", ".join(f"{k[3:] or k} {ms:.3f}" for k, ms in info["kernels_ms"].items())
            )
        if "sweep_ms" in info:
            best = sorted(info["sweep_ms"].items(), key=lambda each: each[1])[:4]
            write("    threads/blocks/tiles: " + ", ".join(f"{p} {ms:.3f}" for p, ms in best))
