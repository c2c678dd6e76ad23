"""The program that `workers.py` starts. It compiles each source that arrives on standard input.

It imports nothing of the package, and little else, since a query may be waiting for it to start.
"""

import ctypes
import marshal
import select
import sys

# A process that gets no work for so long gives its memory back.
_IDLE_SECONDS = 60


def _cubin(nvrtc: ctypes.CDLL, source: bytes, options: list[bytes]) -> bytes | None:
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None):
        return None
    try:
        given = (ctypes.c_char_p * len(options))(*options)
        if nvrtc.nvrtcCompileProgram(program, len(options), given):
            return None
        nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
        cubin = ctypes.create_string_buffer(size.value)
        return None if nvrtc.nvrtcGetCUBIN(program, cubin) else cubin.raw
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _serve(library: str) -> None:
    nvrtc = ctypes.CDLL(library)
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0]:
        try:
            source, options = marshal.load(sys.stdin.buffer)
        except EOFError:
            return
        marshal.dump((source, _cubin(nvrtc, source, options)), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
