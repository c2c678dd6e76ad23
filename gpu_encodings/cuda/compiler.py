"""Source to cubin with NVRTC, through a disk cache. It needs no GPU and no driver."""

from __future__ import annotations

import hashlib
import os
import tempfile
import threading
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

_DIGEST_BYTES = 32
_OPTIONS: dict[str, Any] = {
    "std": "c++17",
    "device_int128": True,
    "fma": False,  # So that floats round as they do on the CPU.
    "device_as_default_execution_space": True,  # NVRTC 13.0 takes generic lambdas for host code.
}
# cuda.core shows a half-built module to a thread that arrives while another is importing it.
_importing = threading.Lock()


@cache
def header_folder() -> Path:
    return Path(str(files("gpu_encodings.kernels")))


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("GPU_ENCODINGS_CACHE_DIR") or Path(home) / "gpu_encodings")


@cache
def headers_digest() -> bytes:
    headers = sorted(header_folder().rglob("*.cuh"))
    return hashlib.sha256(b"\0".join(header.read_bytes() for header in headers)).digest()


@cache
def compiler_version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def compile_source(source: str, architecture: str, logs: Any = None) -> bytes:
    """Compiles for an architecture such as `sm_90`. `logs` receives the resource report."""
    with _importing:
        from cuda.core import Program, ProgramOptions

    options = ProgramOptions(
        arch=architecture,
        include_path=str(header_folder()),
        ptxas_options="-v" if logs else None,
        **_OPTIONS,
    )
    return bytes(Program(source, "c++", options).compile("cubin", logs=logs).code)


def cubin(source: str, architecture: str) -> bytes:
    inputs = source, headers_digest(), _OPTIONS, architecture, compiler_version()
    path = cache_folder() / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()}.cubin"
    # A cache that is missing, damaged or read-only costs a compilation and nothing else.
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[:-_DIGEST_BYTES]).digest() == stored[-_DIGEST_BYTES:]:
            return stored[:-_DIGEST_BYTES]
    code = compile_source(source, architecture)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(code + hashlib.sha256(code).digest())
            draft.replace(path)
    return code
