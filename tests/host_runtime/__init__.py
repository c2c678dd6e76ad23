"""A runtime that compiles the kernels with the host's C++ compiler and runs them as fibers.

It shows logic and bounds errors without a GPU, but not races or speed. Every buffer ends at a page
that cannot be touched, and starts as junk.
"""

import contextlib
import ctypes
import functools
import hashlib
import mmap
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpu_encodings.cuda import compiler
from gpu_encodings.cuda.runtime import Kernel, Runtime
from gpu_encodings.functions import builds
from gpu_encodings.nodes import DeviceBuffer

HERE = Path(__file__).parent
BUILD = HERE.parent.parent / ".cache" / "host_kernels"
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-fcf-protection=none"]
# What would fault, or give an arbitrary result, on a GPU stops the process here.
CHECKS = ["-fsanitize=alignment,shift-exponent,bounds", "-fsanitize-undefined-trap-on-error"]
ERRORS = {1: "the lanes of a warp went different ways", 2: "wrote past its shared memory"}

_libc = ctypes.CDLL(None)
_one_launch = threading.Lock()


@functools.cache
def _dependencies():
    return compiler.headers_digest() + (HERE / "cuda_shim.h").read_bytes()


def _build(source, *flags, objects=()):
    key = hashlib.sha256(_dependencies() + repr((source, FLAGS, flags)).encode())
    for contents in objects:
        key.update(contents)
    path = BUILD / f"{key.hexdigest()}.so"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            draft = Path(folder, "kernel.so")
            includes = f"-I{HERE}", f"-I{compiler.header_folder()}"
            linked = [Path(folder, f"{number}.o") for number in range(len(objects))]
            for file, contents in zip(linked, objects, strict=True):
                file.write_bytes(contents)
            cxx = os.environ.get("CXX", "g++")
            command = [cxx, *FLAGS, *flags, *includes, *linked, "-xc++", "-"]
            done = subprocess.run(
                [*command, "-o", draft], input=source, text=True, capture_output=True
            )
            assert done.returncode == 0, f"{source}\n{done.stderr[:6000]}"
            draft.replace(path)
    return str(path)


@functools.cache
def _fibers():
    return ctypes.CDLL(_build((HERE / "fibers.cpp").read_text(), "-O2"), ctypes.RTLD_GLOBAL)


def _view(buffer):
    return np.frombuffer((ctypes.c_char * buffer.nbytes).from_address(buffer.address), buffer.dtype)


class HostRuntime(Runtime):
    capability = (9, 0)
    multiprocessors = 1
    l2_bytes = 1 << 20  # Small, so that tests reach tables that outgrow it.
    shared_limit = 227 * 1024

    def activate(self):
        return contextlib.nullcontext()

    def empty(self, size, dtype):
        nbytes = size * dtype.itemsize
        pages = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, pages + mmap.PAGESIZE), np.uint8)
        memory[:pages] = 0xA5
        end = memory.ctypes.data + pages
        assert _libc.mprotect(ctypes.c_void_p(end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
        return DeviceBuffer(end - nbytes, size, dtype, memory.base)

    def fill(self, buffer, byte):
        ctypes.memset(buffer.address, byte, buffer.nbytes)

    def write(self, buffer, *arrays):
        _view(buffer)[:] = np.concatenate([each.reshape(-1) for each in arrays])

    def download(self, buffer):
        return _view(buffer).copy() if buffer.size else np.empty(0, buffer.dtype)

    def copy(self, source, target):
        ctypes.memmove(target.address, source.address, source.nbytes)

    def wait(self, event):
        """An event here is a C function, which does the work that it stands for."""
        ctypes.CFUNCTYPE(None)(event)()

    def launch(self, kernel, blocks, threads, words):
        arguments = np.array(words, np.uint64)
        assert arguments.nbytes == kernel.argument_bytes, kernel.name
        address = ctypes.c_void_p(arguments.ctypes.data)
        with _one_launch:
            status = _fibers().launch(
                kernel.function, address, blocks, threads, kernel.shared_bytes
            )
        assert status == 0, f"{kernel.name}: {ERRORS[status]}"

    def resident_blocks(self, kernel, threads):
        return 2

    def argsort(self, buffer):
        return self.upload(np.argsort(self.download(buffer), kind="stable"))

    def decompress_zstd(self, frames):
        for source, size, target, expected in frames.T.tolist():
            data = pa.decompress(ctypes.string_at(source, size), expected, "zstd", asbytes=True)
            ctypes.memmove(target, data, expected)

    def synchronize(self):
        pass

    def _compile(self, source, name):
        _fibers()
        entry = f'extern "C" void entry(const ge::Kernel* kernel) {{ {name}(*kernel); }}'
        text = f'#include "cuda_shim.h"\n{source}\n{entry}\n'
        objects = [builds.object_file(each) for each in getattr(source, "functions", ())]
        flags = "-O0", "-fno-gnu-unique", "-Wl,-Bsymbolic", *CHECKS
        library = ctypes.CDLL(_build(text, *flags, objects=objects))
        return Kernel(name, library.entry, *(ctypes.c_uint32 * 2).in_dll(library, "ge_layout"))

    def _shared_with_host(self, size):
        return np.full(size, 0xA5, np.uint8)
