import io
import re
import sys

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings import extension as ext
from gpu_encodings.backends.gpu.cuda import headers
from gpu_encodings.backends.gpu.cuda.compiler import compile_source
from tests.errors import refused
from tests.spy import watching
from tests.targets import HOST

TICKS = np.arange(3000) * 1000 + np.arange(3000) ** 2 % 251


def test_the_example_is_fused_into_one_kernel_that_spills_nothing(trend):
    pytest.importorskip("cuda.core")
    array = ge.array(TICKS, trend, HOST)
    with watching(HOST) as calls:
        assert array.sum().as_py() == TICKS.sum()
    (source,), report = calls.sources, io.StringIO()
    assert calls.names == ["ge_reduce"]
    compile_source(source, "sm_90", report)
    assert set(re.findall(r"(\d+) bytes spill", report.getvalue())) == {"0"}

    # One member too few: every descriptor after the first would be misread.
    with pytest.raises(ge.Error, match="must have the members that were given to compose"):
        compile_source(re.sub(r"(Sized<.*, )(\d+)>", r"\1\2 - 1>", source), "sm_90")


@pytest.mark.parametrize("kind", [np.int16, np.int64])
def test_a_reader_may_ask_for_any_amount_of_scratch(trend, tmp_path, monkeypatch, kind):
    module, header = sys.modules["trend_encoding"], tmp_path / "odd.cuh"
    header.write_text(module.HEADER.read_text().replace("Residuals::scratch", "8200"))
    monkeypatch.setattr(module, "HEADER", header)
    values = (TICKS // 100).astype(kind)
    assert ge.array(values, trend, HOST).canonicalize().to_arrow().to_pylist() == values.tolist()


def test_an_edit_to_a_packages_header_or_to_one_that_it_includes_changes_the_key(tmp_path):
    outer, inner = tmp_path / "outer.cuh", tmp_path / "detail" / "inner.h"
    inner.parent.mkdir()
    inner.write_text("")
    outer.write_text('#include "detail/inner.h"\n')
    source = headers.include(str(outer))
    keys = {headers.digest(source)}
    for edited in (outer, inner):
        edited.write_text(edited.read_text() + "// Edited.")
        keys.add(headers.digest(source))
    assert len(keys) == 3


def test_a_header_that_cannot_be_included_is_named(tmp_path):
    with refused(FileNotFoundError, r"absent\.cuh is missing: ship it as package data"):
        headers.include(str(tmp_path / "absent.cuh"))
    with refused(ValueError, "cannot include"):
        headers.include(str(tmp_path / 'a"b.cuh'))


def test_members_are_words():
    assert ext.compose("a.cuh", "A", -1, np.uint8(7)).words == (2**64 - 1, 7)
    with refused(ValueError, "8 bytes, which cannot hold"):
        ext.compose("a.cuh", "A", 2**64)
