import pyarrow as pa
import pyarrow.compute as pc
import pytest

from gpu_encodings.backends import devices
from gpu_encodings.backends.policies.environment import trial
from gpu_encodings.backends.policies.tables import KINDS, Row, Table
from gpu_encodings.cli.tuner import parquet_pages
from gpu_encodings.cli.tuner.data import Data, default_rows
from gpu_encodings.cli.tuner.workloads import JOBS, rows_named
from gpu_encodings.execution.loading import partitioning
from tests.backends.policies.runtimes import IdleRuntime, install

MARK = 96  # Threads that no table has, and that no policy is narrowed to.
PARQUET_ROWS = rows_named(["ParquetPolicy"])  # The host reads what their kernels find.


@pytest.fixture(scope="module")
def idle():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partitioning, "PARTITION_ROWS", 1 << 17)
        backend = install(patch, IdleRuntime())
        yield backend.runtime, Data(backend, 1 << 20)


def test_every_row_has_several_jobs():
    assert JOBS.keys() == KINDS.keys()
    assert all(len({job.title for job in jobs}) == len(jobs) > 1 for jobs in JOBS.values())


@pytest.mark.parametrize("shared_kb", [99, 227])  # The least and the most that GPUs have.
@pytest.mark.parametrize("row", [row for row in JOBS if row not in PARQUET_ROWS])
def test_every_job_launches_under_the_row_that_it_tunes(idle, row, shared_kb):
    runtime, data = idle
    runtime.shared_limit = shared_kb << 10
    for job in JOBS[row]:
        data.prepare(job.columns)
        runtime.launches.clear()
        with trial(Table(saved={row: Row(KINDS[row](MARK))})):
            job.bind(*(data[name] for name in job.columns))()
        assert MARK in {threads for _, _, threads in runtime.launches}, job.title


@pytest.mark.parametrize("row", PARQUET_ROWS)
def test_a_parquet_job_decodes_copies_of_its_column(kernel_device, monkeypatch, row):
    monkeypatch.setattr(parquet_pages, "_CHUNK_ROWS", 512)
    data = Data(devices.resolve(kernel_device), 1 << 13)
    for job in JOBS[row]:
        data.prepare(job.columns)
        array = data[job.columns[0]]
        with trial(Table()) as reached:
            decoded = job.bind(array)()
        assert row in reached
        chunk = array.to_device("cpu").to_arrow()[:512].to_pylist()
        assert decoded.to_arrow().to_pylist() == chunk * (len(array) // 512)


def test_copies_of_a_partition_share_no_memory(idle):
    _, data = idle
    data.prepare(["bits8"])
    assert len(data["bits8"]) == data["bits8"].nbytes == 1 << 20


@pytest.mark.parametrize(("gigabytes", "bits"), [(7, 25), (23, 27), (79, 28), (140, 28)])
def test_jobs_are_sized_for_the_free_memory(gigabytes, bits):
    assert default_rows(gigabytes * 10**9) == 1 << bits


def test_a_policy_type_names_all_of_its_rows():
    assert len(rows_named(["GroupByPolicy", "ReducePolicy/text", "GroupByPolicy/shared"])) == 9


def test_no_total_would_overflow_at_the_sizes_that_a_gpu_holds():
    data, most_rows = Data(devices.resolve("cpu"), 1 << 13), 1 << 32
    for row in rows_named(["ReducePolicy", "GroupByPolicy"]):
        for job in JOBS[row]:
            data.prepare(job.columns)
            answer = job.bind(*(data[name] for name in job.columns))().to_arrow()
            for name in answer.column_names:
                if name.startswith("sum") and answer[name].type == pa.int64():
                    largest = pc.max(answer[name]).as_py()
                    assert largest * (most_rows // data.rows) < 2**63, (job.title, name)
