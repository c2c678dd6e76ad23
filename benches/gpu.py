"""Device timing, the memory ceilings and the compiled peers. Imported only where there is a GPU."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import shutil
import statistics
import subprocess
from pathlib import Path
from unittest import mock

import cupy

import gpu_encodings as ge
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.cuda import compiler, nvcomp

SOURCE = Path(__file__).with_name("peers.cu")
ROUNDS = 9


@functools.cache
def _library():
    architecture = f"sm_{cupy.cuda.Device().compute_capability}"
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]
    path = SOURCE.parent.parent / ".cache" / "peers" / f"{architecture}-{digest}.so"
    if not path.exists():
        if not shutil.which("nvcc"):
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        flags = ["-O3", f"-arch={architecture}", "-shared", "-Xcompiler=-fPIC"]
        subprocess.run(["nvcc", *flags, SOURCE, "-o", path], check=True)
    return ctypes.CDLL(str(path))


def compiled(name, *arguments):
    """A call into peers.cu, or None without nvcc."""
    if not _library():
        return None

    def call():
        words = (each.data.ptr if hasattr(each, "data") else each for each in arguments)
        assert getattr(_library(), name)(*map(ctypes.c_uint64, words)) == 0

    return call


def cub(name, *arguments):
    scratch = cupy.empty(1 << 26, cupy.uint8)
    return compiled(f"cub_{name}", scratch, scratch.nbytes, *arguments)


def _between_events(call, pairs, unnamed="fill"):
    runtime = devices.resolve("cuda").runtime

    def timed(*arguments):
        read = runtime.timed(functools.partial(call, *arguments))
        pairs.append((getattr(next(iter(arguments), None), "name", unnamed), read))

    return timed


def _medians(run, pairs, count=ROUNDS):
    """The median of a run's total, and of each kernel's share, in ms."""
    run()
    ge.wait_for_kernels()
    rounds = []
    # A slow peer is steady enough after three rounds.
    while len(rounds) < (min(3, count) if rounds and sum(rounds[0].values()) > 20 else count):
        pairs.clear()
        run()
        cupy.cuda.Device().synchronize()
        times = {}
        for name, read in pairs:
            times[name] = times.get(name, 0) + read()
        rounds.append(times)
    shares = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    return statistics.median(sum(each.values()) for each in rounds), shares


def peer_ms(call):
    """A peer that is not installed is None, and so is its time."""
    pairs = []
    return call and _medians(_between_events(call, pairs), pairs)[0]


def peers_ms(**calls):
    return {name: peer_ms(call) for name, call in calls.items()}


def torch_call(function, *arrays):
    """A call of `function` on the same memory as tensors, or None without PyTorch."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    return functools.partial(function, *map(torch.from_dlpack, arrays))


def nvcomp_ms(values, job):
    """The times of nvCOMP's two codecs for numbers. `job` is "encode" or "decode"."""
    is_there = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nvcomp")
    return {
        f"nvCOMP {name}": _codec_ms(name, values, job) if is_there else None
        for name in ("Cascaded", "Bitcomp")
    }


@functools.cache
def _codec_stream():
    """A codec's own would not be timed. This one lasts, since nvCOMP frees its memory on it."""
    return cupy.cuda.Stream()


def _codec_ms(algorithm, values, job):
    from nvidia.nvcomp import Codec, as_array

    plain, decoded = values.view(cupy.uint8), cupy.empty(values.nbytes, cupy.uint8)
    with _codec_stream() as stream:
        kind = f"<i{values.itemsize}"
        codec = Codec(algorithm=algorithm, cuda_stream=stream.ptr, data_type=kind)
        source, packing = as_array(plain), codec.compression_config(values.nbytes)
        encoded = codec.encode(source, compression_config=packing)
        unpacking = codec.decompression_config(encoded)
        calls = {
            "encode": lambda: codec.encode(source, compression_config=packing),
            "decode": lambda: codec.decode(encoded, out=decoded, decompression_config=unpacking),
        }
        calls["decode"]()
        assert cupy.array_equal(decoded, plain)
        return peer_ms(calls[job])


def peak_meter():
    """Gives a function for the most memory needed so far: the pool gives nothing back."""
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    return lambda: pool.total_bytes() - before


def model():
    return devices.resolve("cuda").runtime.model


def versions():
    return {"CuPy": cupy.__version__, "NVRTC": "{}.{}".format(*compiler.compiler_version())}


def library_ms(call, rounds=ROUNDS):
    """The device time of everything that a call into gpu_encodings launches."""
    runtime, pairs = devices.resolve("cuda").runtime, []
    with contextlib.ExitStack() as stack:
        for name in ("launch", "fill"):
            timed = _between_events(getattr(runtime, name), pairs)
            stack.enter_context(mock.patch.object(runtime, name, timed))
        timed = _between_events(nvcomp.launch, pairs, "nvCOMP")
        stack.enter_context(mock.patch.object(nvcomp, "launch", timed))
        return _medians(call, pairs, rounds)


@functools.cache
def ceilings():
    """Bytes per ms. A copy counts the bytes read and those written."""
    source = cupy.random.default_rng(0).integers(0, 2**31, 1 << 29, cupy.int32)
    target = cupy.empty_like(source)
    copy = peer_ms(lambda: target.data.copy_from_device_async(source.data, source.nbytes))
    read = peer_ms(compiled("read_all", source, source.nbytes, target) or source.max)
    return {"copy": 2 * source.nbytes / copy, "read": source.nbytes / read}
