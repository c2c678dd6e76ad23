"""The kernels of windows compile with NVRTC. Their sources come from a run on the host."""

import re

import pytest

from gpu_encodings.backends.gpu.cuda.compiler import compile_source
from tests.execution.windows.kernels import windows
from tests.spy import watching
from tests.targets import HOST

pytest.importorskip("cuda.core")
OWN = re.compile(r"places\.cuh|fold\.cuh|MarkHeads<|join_pair")


def test_they_compile():
    with watching(HOST) as calls:
        windows(HOST)
    sources = list(filter(OWN.search, calls.sources))
    assert any("Fold<" in source and "Merge" in source for source in sources)
    for source in sources:
        assert compile_source(source, "sm_90").startswith(b"\x7fELF")
