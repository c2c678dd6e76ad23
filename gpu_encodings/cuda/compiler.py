"""Source to cubin with NVRTC and nvJitLink, through a disk cache. It needs no GPU and no driver."""

from __future__ import annotations

import hashlib
import threading
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from gpu_encodings.disk_cache import cache_folder as cache_folder
from gpu_encodings.disk_cache import cached
from gpu_encodings.functions import builds
from gpu_encodings.functions.function import Function

_OPTIONS: dict[str, Any] = {
    "std": "c++17",
    "device_int128": True,
    "fma": False,  # So that floats round as they do on the CPU.
    "device_as_default_execution_space": True,  # NVRTC 13.0 takes generic lambdas for host code.
}
_LINK_OPTIONS: dict[str, Any] = {"link_time_optimization": True, "fma": False}
# cuda.core shows a half-built module to a thread that arrives while another is importing it.
_importing = threading.Lock()


class CallingSource(str):
    """Source that calls users' functions. Their symbols are digests, so the text alone is a key."""

    functions: tuple[Function, ...]

    def __new__(cls, text: str, functions: tuple[Function, ...]) -> Self:
        source = super().__new__(cls, text)
        source.functions = functions
        return source


@cache
def header_folder() -> Path:
    return Path(str(files("gpu_encodings.kernels")))


@cache
def headers_digest() -> bytes:
    headers = sorted(header_folder().rglob("*.cuh"))
    return hashlib.sha256(b"\0".join(header.read_bytes() for header in headers)).digest()


@cache
def compiler_version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


@cache
def _linker_version() -> tuple[int, int]:
    from cuda.bindings import nvjitlink

    return nvjitlink.version()


def compile_source(source: str, architecture: str, logs: Any = None) -> bytes:
    """Compiles for an architecture such as `sm_90`. `logs` receives the resource report."""
    if isinstance(source, CallingSource):
        return _compile_and_link(source, architecture, logs)
    return bytes(_compile(source, architecture, "cubin", logs, ptxas_options=_report(logs)).code)


def _report(logs: Any) -> str | None:
    return "-v" if logs else None


def _compile(source: str, architecture: str, target: str, logs: Any, **more: Any) -> Any:
    with _importing:
        from cuda.core import Program, ProgramOptions

    options = ProgramOptions(
        arch=architecture, include_path=str(header_folder()), **more, **_OPTIONS
    )
    return Program(source, "c++", options).compile(target, logs=logs)


def _compile_and_link(source: CallingSource, architecture: str, logs: Any) -> bytes:
    with _importing:
        from cuda.core import Linker, LinkerOptions, ObjectCode

    toolkit = compiler_version(), _linker_version()
    functions = [builds.lto_ir(each, architecture, toolkit) for each in source.functions]
    kernel = _compile(str(source), architecture, "ltoir", logs, link_time_optimization=True)
    options = LinkerOptions(arch=architecture, ptxas_options=_report(logs), **_LINK_OPTIONS)
    linker = Linker(kernel, *map(ObjectCode.from_ltoir, functions), options=options)
    code = bytes(linker.link("cubin").code)
    if logs:
        logs.write(linker.get_info_log())
    return code


def cubin(source: str, architecture: str) -> bytes:
    inputs: tuple[object, ...] = (
        source,
        headers_digest(),
        _OPTIONS,
        architecture,
        compiler_version(),
    )
    if isinstance(source, CallingSource):
        inputs += _LINK_OPTIONS, _linker_version(), builds.versions("numba-cuda")
    return cached(inputs, "cubin", lambda: compile_source(source, architecture))
