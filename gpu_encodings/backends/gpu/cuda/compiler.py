"""Source to cubin with NVRTC and nvJitLink, through a disk cache. It needs no GPU and no driver."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any, Self

from gpu_encodings.backends.gpu.cuda import headers, linker
from gpu_encodings.backends.gpu.cuda.workers import Workers
from gpu_encodings.core.errors import DeviceError
from gpu_encodings.core.process.disk_cache import cache_folder, cached, entry_name, load
from gpu_encodings.plan.udfs import builds
from gpu_encodings.plan.udfs.function import Function

_OPTIONS: dict[str, Any] = {
    "std": "c++17",
    "device_int128": True,
    "fma": False,  # So that floats round as they do on the CPU.
    "device_as_default_execution_space": True,  # NVRTC 13.0 takes generic lambdas for host code.
}
_QUICK: dict[str, Any] = {
    # The level "max" leaves so much code to the assembler that it takes twice as long.
    "ofast_compile": "mid",
    "minimal": True,  # Leaves textures and the device's own runtime undeclared.
    "no_cache": True,  # The driver's cache would have to start CUDA in each worker.
}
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
def compiler_version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def has_quick_build(source: str) -> bool:
    """A udf is optimised as it is linked, so its kernels have none."""
    return compiler_version() >= (12, 9) and not isinstance(source, CallingSource)


def compile_source(
    source: str, architecture: str, logs: Any = None, is_quick: bool = False
) -> bytes:
    """Compiles for an architecture such as `sm_90`. `logs` receives the resource report."""
    if not isinstance(source, CallingSource):
        more = (_reporting() if logs else {}) | (_QUICK if is_quick else {})
        return _compile(source, architecture, "cubin", logs, **more)
    kernel = _compile(str(source), architecture, "ltoir", None, link_time_optimization=True)
    functions = [builds.lto_ir(each, architecture, _toolkit()) for each in source.functions]
    return linker.link([kernel, *functions], architecture, logs)


def _reporting() -> dict[str, Any]:
    """From 12.9, NVRTC takes code from the driver's cache, and the assembler then says nothing."""
    return {"ptxas_options": "-v", "no_cache": compiler_version() >= (12, 9) or None}


def _toolkit() -> tuple[object, ...]:
    """The three compilers of a udf, which are installed apart and so may be of any releases."""
    return compiler_version(), linker.version(), builds.nvvm_release()


def quick_cubin(source: str, architecture: str, workers: Workers) -> bytes:
    built = workers.cubin(source, _options(architecture, _QUICK).as_bytes("nvrtc"))
    # Another package's header may need what a minimal build leaves out.
    return built or _compile(source, architecture, "cubin", None, **_QUICK | {"minimal": False})


def _core() -> Any:
    with _importing:
        import cuda.core

    return cuda.core


def _options(architecture: str, more: dict[str, Any]) -> Any:
    folder = str(headers.header_folder())
    return _core().ProgramOptions(arch=architecture, include_path=folder, **more, **_OPTIONS)


def _compile(source: str, architecture: str, form: str, logs: Any, **more: Any) -> bytes:
    program = _core().Program(source, "c++", _options(architecture, more))
    try:
        return bytes(program.compile(form, logs=logs).code)
    except Exception as error:  # cuda.core keeps the class of this error private.
        raise DeviceError(f"a kernel does not compile for {architecture}: {error}") from error


def cubin(source: str, architecture: str) -> bytes:
    return cached(_key(source, architecture), "cubin", lambda: compile_source(source, architecture))


def cached_cubin(source: str, architecture: str) -> bytes | None:
    return load(cache_folder() / entry_name(_key(source, architecture), "cubin"))


def _key(source: str, architecture: str) -> object:
    inputs: tuple[object, ...] = (
        source,
        headers.digest(source),
        _OPTIONS,
        architecture,
        compiler_version(),
    )
    if isinstance(source, CallingSource):
        inputs += linker.OPTIONS, _toolkit(), builds.versions("numba-cuda")
    return inputs
