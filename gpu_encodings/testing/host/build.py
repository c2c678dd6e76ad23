"""Compiles a kernel's source with the host's C++ compiler, through a disk cache."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from gpu_encodings import disk_cache
from gpu_encodings.cuda import compiler
from gpu_encodings.errors import DeviceError
from gpu_encodings.functions import builds

_HERE = Path(__file__).parent
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-w", "-ffp-contract=off", "-fcf-protection=none")
_KERNEL_FLAGS = (
    *("-O0", "-fno-gnu-unique", "-Wl,-Bsymbolic"),
    # What would fault, or give an arbitrary result, on a GPU stops the process here.
    *("-fsanitize=alignment,shift-exponent,bounds", "-fsanitize-undefined-trap-on-error"),
    # These take a third off a compilation. The process has the C library already.
    *("-nostdlib", "-fno-exceptions", "-fno-asynchronous-unwind-tables", "-pipe"),
    "-fvisibility-inlines-hidden",
)


@cache
def folder() -> Path:
    return disk_cache.cache_folder() / "host_kernels"


@cache
def _dependencies() -> bytes:
    return compiler.headers_digest() + (_HERE / "cuda_shim.h").read_bytes()


def fibers() -> Path:
    return _library((_HERE / "fibers.cpp").read_text(), ["-O2"], ())


def kernel(source: str, name: str) -> Path:
    entry = f'extern "C" void entry(const ge::Kernel* kernel) {{ {name}(*kernel); }}'
    objects = [builds.object_file(each) for each in getattr(source, "functions", ())]
    return _library(f'#include "cuda_shim.h"\n{source}\n{entry}\n', _KERNEL_FLAGS, objects)


def _library(source: str, flags: Sequence[str], objects: Sequence[bytes]) -> Path:
    key = hashlib.sha256(_dependencies() + repr((source, _FLAGS, flags, objects)).encode())
    path = folder() / f"{key.hexdigest()}.so"
    if path.exists():
        return path
    if not (program := shutil.which(os.environ.get("CXX", "g++"))):
        raise DeviceError("running kernels on the host needs g++: install it, or name it in $CXX")
    with disk_cache.draft_of(path) as draft:
        linked = [draft.with_name(f"{number}.o") for number in range(len(objects))]
        for file, contents in zip(linked, objects, strict=True):
            file.write_bytes(contents)
        options = *_FLAGS, *flags, f"-I{_HERE}", f"-I{compiler.header_folder()}"
        command = [program, *options, *map(str, linked), "-xc++", "-", "-lgcc", "-o", str(draft)]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode:
            raise DeviceError(f"a kernel does not compile:\n{done.stderr[:6000]}\n{source}")
        draft.replace(path)
    return path
