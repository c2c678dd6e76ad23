"""What `make sanitize` runs."""

import re

import pytest

import gpu_encodings as ge
from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.cuda import headers
from gpu_encodings.backends.gpu.primitives import launch, spans
from gpu_encodings.execution import slicing
from tests.robustness import selection, work
from tests.spy import forget_fitted_kernels, watching
from tests.targets import GPU, lacks_nvcomp

# A kernel runs, a reader has tiles or rows, a test is built from a range, a table finds keys, and
# the action of a build is given rows.
_ROLE = re.compile(
    r"void run\(\)| tile\(u32| at\(u64 row|AnyRange range"
    r"|last_rows\(| find\(|u32 slot\(|Key key, u32"
)


def in_headers():
    text = "".join(path.read_text() for path in headers.header_folder().rglob("*.cuh"))
    structs = re.findall(r"^(?:template <.*> )?struct (\w+)([\s\S]*?)^};", text, re.MULTILINE)
    return {name for name, body in structs if _ROLE.search(body)}


@pytest.fixture
def unpooled(kernel_device):
    """Within a pool's block, memcheck would see no end to a buffer."""
    if kernel_device != GPU:
        yield
        return
    import cupy

    # For every thread, since loads use several.
    cupy.cuda.set_allocator(None)
    cupy.cuda.set_pinned_memory_allocator(None)
    yield
    cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)


@pytest.fixture
def atomic_peeks(monkeypatch):
    """See `peek` in group_table.cuh."""
    assemble = launch.assemble

    def defining(*arguments):
        source = assemble(*arguments)
        return f"#define GE_SANITIZED\n{source}" if "primitives/group_" in source else source

    monkeypatch.setattr(launch, "assemble", defining)
    forget_fitted_kernels()
    yield
    forget_fitted_kernels()


@pytest.mark.usefixtures("unpooled", "atomic_peeks")
def test_the_selection_launches_every_kernel_and_reader(kernel_device, tmp_path, monkeypatch):
    with watching(kernel_device) as calls:
        if kernel_device != GPU:
            selection.groups(kernel_device)  # With less shared memory, it would use no buckets.
            # Every kernel must fit in the shared memory of compute capability 7.5.
            monkeypatch.setattr(devices.resolve(kernel_device).runtime, "shared_limit", 64 << 10)
            forget_fitted_kernels()
        selection.run(kernel_device, tmp_path)
    launched = set(re.findall(r"\w+", "".join(calls.sources)))
    wanted = in_headers() - ({"SizesToOffsets"} if lacks_nvcomp(kernel_device) else set())
    assert {"Reduce", "BitPacked", "TestCodes", "SpacedWordTable", "EndList"} < wanted
    assert wanted - launched == set()


@pytest.mark.usefixtures("unpooled", "atomic_peeks")
def test_passes_and_buffers_that_overflow(kernel_device, tmp_path, monkeypatch):
    monkeypatch.setattr(slicing, "LEAST_ROWS", 1024)
    monkeypatch.setattr(spans, "LEAST_SPILLED_ROWS", 0)
    work.table("cpu").save(tmp_path / "saved")
    table = ge.read(tmp_path / "saved", device=kernel_device, memory_limit=8_000)
    with watching(kernel_device) as calls:
        for query in work.hashed_groups, work.joined, work.windowed:
            query(table, work.source(), 1000)
    assert any("fetch_tile<" in source for source in calls.sources)
    assert any(" = hash(" in source for source in calls.sources)
