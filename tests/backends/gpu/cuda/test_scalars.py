"""The headers that only some scalar functions include compile for a GPU too."""

import io

import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.cuda.compiler import compile_source
from tests.spy import watching
from tests.targets import HOST

pytest.importorskip("cuda.core")


def test_mathematics_and_the_functions_of_strings_compile():
    x, text = col("x"), col("s").str.strip_chars().str
    total = text.len_chars() + text.len_bytes() + x.round(2) + x.floor() + x.ceil()
    total += (-x).exp() + x.log() + x**x + x.round(0, "to_zero")
    total += x.sin() + x.cos() + x.tan() + x.arcsin() + x.arccos() + x.arctan()
    table = ge.table({"x": [0.5, 0.25], "s": [" a", "é"]}, {"x": ge.Plain, "s": ge.Plain}, HOST)
    with watching(HOST) as calls:
        table.select(total).collect()
    (source,) = {each for each in calls.sources if "common/elementary.cuh" in each}
    assert "common/strings.cuh" in source
    assert compile_source(source, "sm_90", io.StringIO()).startswith(b"\x7fELF")
