"""Real plans go through numba-cuda, NVRTC and nvJitLink. Their sources come from the host."""

import io
import re
import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.cuda import compiler
from gpu_encodings.functions import builds, scalars
from tests import lineitem
from tests.functions import q6
from tests.functions.helpers import annotated
from tests.functions.test_meaning import arithmetic, bits, loops, real, sequences, truths
from tests.spy import watching
from tests.targets import HOST

pytest.importorskip("cuda.bindings.nvjitlink")


def source_of(query):
    with watching(HOST) as calls:
        result = query.to_arrow()[0][0].as_py()
    (source,) = calls.sources
    return source, result


def code_sections(cubin):
    """The size of each function's machine code, by name."""
    (start,), (size, count, names) = (
        struct.unpack_from(*f) for f in (("Q", cubin, 40), ("3H", cubin, 58))
    )
    headers = [struct.unpack_from("I20xQQ", cubin, start + i * size) for i in range(count)]
    named = {cubin[headers[names][1] + at :].split(b"\0", 1)[0]: n for at, _, n in headers}
    return {name[6:].decode(): n for name, n in named.items() if name.startswith(b".text.")}


def built(source):
    report = io.StringIO()
    cubin = compiler.compile_source(source, "sm_90", report)
    assert b"ge_layout\0" in cubin
    assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report.getvalue())) == {"0"}
    return code_sections(cubin), int(re.search(r"(\d+) registers", report.getvalue())[1])


@pytest.mark.parametrize("pair", ["decimal", "int"])
def test_q6_with_a_function_is_about_the_code_of_q6_without(pair):
    numbers, *queries = q6.PAIRS[pair]
    table = ge.table(q6.typed(lineitem.small(), numbers), device=HOST)
    (ours, result), (theirs, expected) = (source_of(query(table)) for query in queries)
    assert result == expected
    assert "calls" not in theirs
    (code, registers), (plain_code, plain_registers) = built(ours), built(theirs)
    assert list(code) == ["ge_reduce"]
    assert code["ge_reduce"] <= 1.05 * plain_code["ge_reduce"]
    assert registers <= plain_registers + 4


def linked(*functions, architecture="sm_90"):
    """A kernel that calls each function once, which is far quicker to compile than a plan."""
    frozen = tuple(each(col("x"), col("n"))._detail for each in functions)
    lines = [f'extern "C" unsigned {f.symbol}(double*, double, long long);' for f in frozen]
    calls = "".join(f"*n += {f.symbol}(x, *x, *n);" for f in frozen)
    text = f'{"".join(lines)} extern "C" __global__ void k(double* x, long long* n) {{ {calls} }}'
    return compiler.cubin(compiler.CallingSource(text, frozen), architecture)


def test_every_operation_links():
    binary = ("atan2", "copysign", "fmod", "hypot", "pow")
    names = [name for name in scalars.OPERATIONS if name.startswith(("math.", "numpy."))]
    calls = (f"{name}(x{', x' * name.endswith(binary)})" for name in names)
    space = {}
    exec(f"import math, numpy\ndef library(x): return {' + '.join(calls)}", space)
    library = space["library"]

    def language(größe, n):
        total = arithmetic(n, n, n + 1) + arithmetic(n, größe, n) + bits(n, n, n) + round(größe, 2)
        return total + real(n, größe, total) + truths(größe, n) + sequences(n, n) + loops(n, 9, n)

    functions = (annotated(f, float, int, float) for f in (language, lambda x, n: library(x)))
    assert "k" in code_sections(linked(*functions, architecture="sm_80"))
    assert hasattr(np, "row_stack") == (np.lib.NumpyVersion(np.__version__) < "2.5.0")


def test_the_linker_does_not_fuse_a_product_with_a_sum(monkeypatch):
    from cuda.core import Linker

    def to_ptx(*parts, options):
        return SimpleNamespace(link=lambda _: Linker(*parts, options=options).link("ptx"))

    monkeypatch.setitem(compiler._LINK_OPTIONS, "ptx", True)
    monkeypatch.setattr("cuda.core.Linker", to_ptx)
    ptx = linked(annotated(lambda x, n: x * x + n, float, int, float))
    # Without a rounding mode, the assembler would be free to fuse them.
    assert b"mul.rn.f64" in ptx
    assert b"fma." not in ptx


def test_an_error_shows_the_line_for_a_gpu_too():
    with pytest.raises(ge.Error, match=r"(?s)needs an int.*lambda x, n: x >> n"):
        linked(annotated(lambda x, n: x >> n, float, int, float))
    with pytest.raises(ge.Error, match=r"(?s)Cannot unify.*if n else"):
        linked(annotated(lambda x, n: ((x, x) if n else x)[0], float, int, float))


def test_the_disk_cache_serves_other_kernels_and_processes_but_no_changed_function(monkeypatch):
    source = "def f(x: float, n: int) -> float: return x * RATE + (n in {3, 1, 2})"
    script = f"""
import sys
import gpu_encodings as ge
from gpu_encodings.cuda import compiler
RATE = 1.25
exec({source!r})
f = ge.udf(f)(ge.col("x"), 1)._detail
compiler.cubin(compiler.CallingSource('extern "C" __global__ void other() {{}}', (f,)), "sm_90")
print("numba" in sys.modules)
"""
    space = {"RATE": 1.25}
    exec(source, space)
    function = ge.udf(space["f"])
    first = linked(function)
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
    space["RATE"] = 1.5
    assert linked(function) != first
    space["RATE"] = 1.25
    monkeypatch.setattr(builds, "lto_ir", None)
    assert linked(function) == first


def test_names_and_values_stay_out_of_the_source():
    @ge.udf
    def secret_name(secret_parameter: float) -> float:
        return secret_parameter * 31337

    table = ge.table({"secret_column": [1.0]}, {"secret_column": ge.Plain}, HOST)
    source, result = source_of(table.select(secret_name(col("secret_column"))))
    assert result == 31337
    assert not re.search(r"secret|\b31337", source)
