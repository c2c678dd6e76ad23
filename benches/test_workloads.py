"""Whole workloads

Times are wall ms, from the query to its result, under `strict`. In brackets is a peer's time over
ours, and **bold** marks where we are slower. Warm, every engine has the tables in its own memory.
From Parquet, each call reads the files anew from the page cache. First calls are made in a new
process whose kernel cache is empty, and are marked if slower than DuckDB's warm ones. "On 41" says
that a total is of only 41 queries, and its ratio is over those. A dash has not been measured, or is
a query that Polars cannot run or answers otherwise than DuckDB.
"""

import pytest

from benches.workloads import WORKLOADS
from benches.workloads.bench import Bench
from benches.workloads.ways import WAYS
from benches.workloads.workload import ALL, LOAD, WARM

CASES = [case for workload in WORKLOADS.values() for case in workload.cases()]
# Below this scale factor, a run only tries the benchmarks, and leaves out most queries.
TRIAL_SCALE_FACTOR = 0.1
# A trial runs the other workloads only warm, since they have no other code of their own.
TRIED_IN_EVERY_WAY = "tpch", "h2o"


def is_run(case, sizes):
    if sizes.scale_factor >= TRIAL_SCALE_FACTOR:
        return True
    workload = WORKLOADS[case.workload]
    if case.way == WARM:
        return case.query in workload.queries[workload.in_trial]
    return case.workload in TRIED_IN_EVERY_WAY and case.query in (ALL, *workload.queries[:2])


def attempted(make, *arguments):
    """What `make` gives or raises. An error is raised again in just the tests that it affects."""
    try:
        return make(*arguments)
    except (Exception, pytest.skip.Exception) as error:
        return error


def prepare(name, cases, sizes, folder):
    """Each way that is among the cases, by its name."""
    workload, queries = WORKLOADS[name](sizes), {}
    for case in cases:
        queries.setdefault(case.way, []).append(case.query)
    needed = workload.queries if LOAD in queries else {case.query for case in cases}
    bench = attempted(Bench, workload, needed, folder)
    if not isinstance(bench, Bench):
        return dict.fromkeys(queries, bench)
    return {way: attempted(WAYS[way], bench, own) for way, own in queries.items()}


@pytest.fixture(scope="module")
def prepared():
    """Holds one workload at a time, since each has many gigabytes."""
    return {}


@pytest.fixture
def way(case, prepared, request, sizes, tmp_path_factory):
    """A workload's first test prepares all that are selected, so that none is timed beside that."""
    if not is_run(case, sizes):
        pytest.skip(f"needs a --scale-factor of {TRIAL_SCALE_FACTOR} or more")
    if case.workload not in prepared:
        prepared.clear()
        items = (item for item in request.session.items if item.parent is request.node.parent)
        selected = (item.callspec.params["case"] for item in items)
        cases = [c for c in selected if c.workload == case.workload and is_run(c, sizes)]
        folder = tmp_path_factory.mktemp(case.workload)
        prepared[case.workload] = prepare(case.workload, cases, sizes, folder)
    found = prepared[case.workload][case.way]
    if isinstance(found, BaseException):
        raise found
    return found


@pytest.mark.parametrize("case", CASES, ids=str)
def test_workload(timed, record, gpu, sizes, way, case):
    title = f"{WORKLOADS[case.workload](sizes).title}: {case.query}"
    record(title, **way.run(case.query, timed, gpu))
