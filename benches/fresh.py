"""Jobs that run in a new process, since a first call happens only once. Times are in ms."""

import multiprocessing
import os
import statistics
import time
import timeit
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple


def run(job, *arguments, cache):
    """The job's result, in a process whose kernel caches are in the folder given."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_use_cache, cache).result()
        return pool.submit(job, *arguments).result()


def _use_cache(folder):
    os.environ["GPU_ENCODINGS_CACHE_DIR"] = str(folder)
    # From CUDA 12.9, NVRTC also finds what other processes compiled in the driver's cache.
    os.environ["CUDA_CACHE_PATH"] = str(folder / "driver")


def _timed(call):
    start = time.perf_counter()
    return call(), (time.perf_counter() - start) * 1e3


def first_call(path, name):
    """Over a saved table, whose load runs none of these kernels."""
    import gpu_encodings as ge
    from tests import tpch_verbs

    table, cache = ge.read(path), Path(os.environ["GPU_ENCODINGS_CACHE_DIR"])
    if name == "unpack":
        column, ms = _timed(table["l_discount"].canonicalize)
        return column[-1000:].to_arrow(), ms, None
    query = getattr(tpch_verbs, name)
    answer, ms = _timed(lambda: query(table).to_arrow())
    ge.wait_for_kernels()
    kernels = set(cache.glob("*.cubin"))
    query(table, 61 if name == "q1" else 1996).to_arrow()
    ge.wait_for_kernels()
    return answer, ms, len(set(cache.glob("*.cubin")) - kernels)


class FirstCall(NamedTuple):
    answer: Any
    ms: float
    warm_ms: float | None = None


def first_calls(workload, paths, queries, warm_rounds):
    """Over saved tables, one straight after another. A query that fails gives its traceback."""
    import gpu_encodings as ge

    tables, found = {name: ge.read(path) for name, path in paths.items()}, {}
    ge.wait_for_kernels()
    for query in queries:
        try:
            result, ms = _timed(partial(workload.ours, query, tables))
            found[query] = FirstCall(workload.our_answer(result), ms)
            del result
        except Exception:
            found[query] = traceback.format_exc()
    ge.wait_for_kernels()
    for query, call in found.items():
        if warm_rounds and isinstance(call, FirstCall):
            times = timeit.repeat(
                partial(workload.ours, query, tables), number=1, repeat=warm_rounds
            )
            found[query] = call._replace(warm_ms=statistics.median(times) * 1e3)
    return found


def compilation(sources):
    """For an H100, on any machine."""
    from gpu_encodings.backends.gpu.cuda import compiler

    # A load has always compiled something first, which imports the compiler.
    compiler.compile_source("", "sm_90")
    return _timed(lambda: [compiler.compile_source(each, "sm_90") for each in sources])


def from_parquet(path, columns, name):
    """All that a script waits for, imports and the start of CUDA included."""

    def answer():
        import gpu_encodings as ge
        from tests import tpch_verbs

        return getattr(tpch_verbs, name)(ge.read(path, columns)).to_arrow()

    return _timed(answer)


def duckdb_from_parquet(path, text):
    def answer():
        import duckdb

        duckdb.read_parquet(str(path)).create_view("lineitem")
        return duckdb.sql(text).to_arrow_table()

    return _timed(answer)


def load_and_query(path):
    import gpu_encodings as ge
    from tests import tpch_verbs

    peak = None
    if ge.array([0]).device != "cpu":
        from benches import gpu

        peak = gpu.peak_meter()
    table, ms = _timed(lambda: ge.read(path, tpch_verbs.Q1_COLUMNS))
    figures, answers = {"million rows": len(table) / 1e6, "load ms": ms}, {}
    for name, query in {"q1": tpch_verbs.q1(table), "q6": tpch_verbs.q6(table)}.items():
        answers[name], figures[f"first {name.upper()} ms"] = _timed(query.to_arrow)
        ge.wait_for_kernels()
        figures[f"{name.upper()} ms"] = sorted(_timed(query.to_arrow)[1] for _ in range(3))[1]
    figures["encoded GB"] = table.nbytes / 1e9
    if peak:
        figures["peak GPU GB"] = peak() / 1e9
    # Linux starts `ru_maxrss` at the size of the parent.
    status = Path("/proc/self/status").read_text()
    figures["peak host GB"] = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return answers, figures
