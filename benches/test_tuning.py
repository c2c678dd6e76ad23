"""The table in use against the untuned defaults, on the tuner's jobs for every row."""

import numpy as np
import pytest

from gpu_encodings import devices
from gpu_encodings.tune.environment import table_in_use
from gpu_encodings.tune.tables import Table
from gpu_encodings.tuner.rig import Candidate, Rig
from gpu_encodings.tuner.timings import change
from gpu_encodings.tuner.workloads import JOBS

ROUNDS = 21
# With fewer, 2^20 keys are hashed, and a row of group-by is never reached.
LEAST_ROWS = 1 << 20


@pytest.fixture(scope="module")
def backend(gpu):
    if not gpu:
        pytest.skip("the CPU has no policies")
    return devices.resolve("cuda")


@pytest.fixture(scope="module")
def table(backend):
    return table_in_use(backend.runtime.capability, backend.runtime.model)


@pytest.fixture(scope="module")
def rig(backend, table, rows):
    return Rig(backend, table, max(rows, LEAST_ROWS))


def verdict(tuned, untuned):
    found = change(tuned, untuned)
    word = "SLOWER" if found.is_loss else "faster" if found.is_gain else "level"
    return f"{found.speedup:.2f}x, {word}"


@pytest.mark.parametrize("row", JOBS)
def test_tuned_against_untuned(benchmark, report_tuning, rig, table, row):
    policies = table.row(row).policy, Table().row(row).policy
    assert rig.check([Candidate(row, each) for each in policies]) == {}
    times = benchmark.pedantic(rig.race, (row, policies, 1 if benchmark.disabled else ROUNDS))
    if not benchmark.disabled:
        tuned, untuned = (times[each] for each in policies)
        jobs = {
            job.title: (np.median(ours), np.median(theirs), verdict(ours, theirs))
            for job, ours, theirs in zip(JOBS[row], tuned, untuned, strict=True)
        }
        report_tuning(row, "the same policy" if len(times) == 1 else verdict(tuned, untuned), jobs)
