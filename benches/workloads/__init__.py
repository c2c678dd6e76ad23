"""Whole workloads, each of which is some Parquet files and some queries.

Start at `workload.py`, which says what a workload must give. `ways.py` has each way of running one,
and `bench.py` its tables in each engine. `benches/test_workloads.py` runs them all.
"""

from benches.workloads.clickbench import ClickBench
from benches.workloads.h2o import H2o
from benches.workloads.tpcds import TpcDs
from benches.workloads.tpch import Shuffled, SparseKeys, Tenfold, TpcH

WORKLOADS = {
    each.name: each for each in (TpcH, Shuffled, SparseKeys, Tenfold, ClickBench, H2o, TpcDs)
}
