"""TPC-H: as it is generated, made less tidy in two ways, and larger."""

import importlib
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from benches.workloads.workload import DUCKDB, FIRST, LOAD, PARQUET, THROUGH_POLARS, WARM, Workload
from gpu_encodings.cli.tpch_queries import QUERIES
from tests import generated, lineitem


class TpcH(Workload):
    """TPC-H

    The tables are loaded as `tpchgen-cli` writes them. Polars' queries are written with its own
    expressions. "Through Polars" is those same queries on our engine.
    """

    name = "tpch"
    queries = tuple(f"Q{number}" for number in QUERIES)
    ways = WARM, LOAD, THROUGH_POLARS, PARQUET, FIRST

    @property
    def scale_factor(self):
        return self.sizes.scale_factor

    @property
    def title(self):
        return f"TPC-H, scale factor {self.scale_factor:g}"

    def files(self):
        return lineitem.paths(self.scale_factor)

    @property
    def _q11_fraction(self):
        """The specification lowers it with the scale, and otherwise the answer would be empty."""
        return Decimal("0.0001") / max(round(self.scale_factor), 1)

    def sql(self, query):
        text = QUERIES[int(query[1:])]
        return text.replace("0.0001", f"{self._q11_fraction:.7f}") if query == "Q11" else text

    def polars(self, query, frames):
        build = importlib.import_module("tests.engines.polars.tpch_queries").QUERIES[int(query[1:])]
        return build(frames, float(self._q11_fraction)) if query == "Q11" else build(frames)


class _Rewritten(TpcH):
    ways = WARM, LOAD
    peers = (DUCKDB,)
    in_trial = slice(2, 3)

    def rewrite(self, rows):
        """Takes and gives a relation of DuckDB. The one given also has `file_row_number`."""
        raise NotImplementedError

    def files(self):
        sources = super().files()
        with ThreadPoolExecutor(2) as pool:
            return dict(zip(sources, pool.map(self._rewritten, sources.values()), strict=True))

    def _rewritten(self, source):
        def write(path):
            config = {"temp_directory": str(path.with_suffix(".spilled"))}
            with pytest.importorskip("duckdb").connect(config=config) as connection:
                rows = connection.read_parquet(str(source), file_row_number=True)
                self.rewrite(rows).select("* exclude (file_row_number)").write_parquet(str(path))

        return generated.once(f"tpch/{self.name}-{source.name}", write)


class Shuffled(_Rewritten):
    """TPC-H, shuffled

    Every table's rows are in a random order, so no key is sorted or has runs.
    """

    name = "shuffled"

    @property
    def title(self):
        return f"{super().title}, shuffled"

    def rewrite(self, rows):
        return rows.order("hash(file_row_number)")


class SparseKeys(_Rewritten):
    """TPC-H, sparse keys

    One fixed, reversible scramble spreads the values of every key column over all 64 bits. So no
    key is sorted, packs into fewer bits or can address a table. The rows keep their order.
    """

    name = "sparse"

    @property
    def title(self):
        return f"{super().title}, sparse keys"

    def rewrite(self, rows):
        keys = (name for name in rows.columns if name.endswith("key"))
        return rows.select(f"* replace ({', '.join(f'{_scrambled(k)} as {k}' for k in keys)})")


def _scrambled(key):
    # An odd factor alone would leave the same step between all neighbours, which Delta would find.
    product = f"((({key} + 1)::hugeint * {0xD1342543DE82EF95}) & {2**64 - 1})"
    return f"(xor({product}, {product} >> 32) - {2**63})::bigint"


class Tenfold(TpcH):
    """TPC-H, larger

    At `--scale-factor` times `--copies`. DuckDB only checks the answers, from the files.
    """

    name = "tenfold"
    ways = WARM, LOAD
    peers = ()
    in_trial = slice(1)
    compiling_threads = 4

    @property
    def scale_factor(self):
        return self.sizes.scale_factor * self.sizes.copies

    def files(self):
        if self.sizes.copies == 1:
            pytest.skip("needs --copies")
        return super().files()
