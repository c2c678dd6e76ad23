"""TPC-DS."""

from benches.workloads.workload import Workload
from tests import tpcds


class TpcDs(Workload):
    """TPC-DS

    The odd-numbered queries, from `$GPU_ENCODINGS_PUBLIC_FILES/tpcds`, on tables loaded as
    `tpcgen-cli` writes them. Polars is given the same SQL.
    """

    name = "tpcds"
    queries = tuple(f"Q{number}" for number in range(1, 100, 2))
    in_trial = slice(3)
    compiling_threads = 12

    @property
    def title(self):
        return f"TPC-DS, scale factor {self.sizes.scale_factor:g}"

    def files(self):
        return tpcds.paths(self.sizes.scale_factor)

    def sql(self, query):
        return tpcds.QUERIES[int(query[1:])]
