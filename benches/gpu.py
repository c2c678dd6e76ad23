"""Device timing, the memory ceilings and the compiled peers. Imported only where there is a GPU."""

import contextlib
import ctypes
import functools
import hashlib
import shutil
import statistics
import subprocess
from pathlib import Path
from unittest import mock

import cupy

from gpu_encodings import devices
from gpu_encodings.cuda import nvcomp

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
    rounds = []
    # A slow peer is steady enough after three rounds.
    while len(rounds) < (3 if rounds and sum(rounds[0].values()) > 20 else count):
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
    pairs = []
    return _medians(_between_events(call, pairs), pairs)[0]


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
