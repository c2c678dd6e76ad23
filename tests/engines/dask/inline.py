"""Sharded tables whose tasks run at once, in this process. All that would travel is pickled."""

import pickle
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import gpu_encodings as ge
from gpu_encodings.engines import dask
from gpu_encodings.engines.dask import shards
from gpu_encodings.engines.dask.parcels import Parcel


class Result(NamedTuple):
    value: object
    worker: str


def travelled(value):
    return pickle.loads(pickle.dumps(value))


class Tasks:
    def held(self, placement):
        return [(each, each.worker) for each in placement.shards]

    def submit(self, worker, function, *inputs):
        assert all(each.worker == worker or isinstance(each.value, Parcel) for each in inputs)
        values = [each.value if each.worker == worker else travelled(each.value) for each in inputs]
        return Result(travelled(function)(*values), worker)

    def send(self, worker, parcel):
        return Result(travelled(parcel), worker)

    def results(self, futures):
        return [travelled(each.value) for each in futures]


class Placement:
    def __init__(self, shards):
        self.shards = shards

    def derived(self, recipes):
        held = zip(recipes, self.shards, strict=True)
        return Placement([Tasks().submit(s.worker, partial(shards.built, r), s) for r, s in held])

    def attempted(self, run, others=()):
        return run(Tasks())


def sharded_table(rows, cuts, device="cpu", workers=3):
    """Each shard of these Arrow rows has its own bounds and dictionaries."""
    parts = [rows.slice(start, stop - start) for start, stop in pairwise([0, *cuts, len(rows)])]
    built = (shards.built(partial(ge.table, part, device=device)) for part in parts)
    held = [Result(shard, f"worker {index % workers}") for index, shard in enumerate(built)]
    return dask.ShardedTable(Placement(held))
