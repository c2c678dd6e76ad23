"""Sends tasks to the workers that hold tables' shards, and starts again if one is lost."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeAlias, TypeVar
from uuid import uuid4

import distributed

from gpu_encodings.core.errors import DeviceError, InvalidTypeError, InvalidValueError
from gpu_encodings.core.process.threads import Task, worker_pool
from gpu_encodings.engines.dask.parcels import Parcel
from gpu_encodings.engines.dask.shards import built

Future: TypeAlias = Any
Client: TypeAlias = Any
T = TypeVar("T")

# While it waits, the client looks this often for a shard that has moved.
WATCH_SECONDS = 0.5
# A query that itself ends workers would otherwise start again for ever.
ATTEMPTS = 4


def workers(client: Client) -> list[str]:
    if not isinstance(client, distributed.Client):
        raise InvalidTypeError(f"read takes a distributed.Client first, not {client!r}")
    if client.asynchronous:
        raise InvalidTypeError("read takes a Client that blocks, not one with asynchronous=True")
    _check_open(client)
    if not (addresses := sorted(client.nthreads())):
        raise InvalidValueError("the cluster has no workers: call client.wait_for_workers first")
    return addresses


def _check_open(client: Client) -> None:
    if client.status != "running":
        raise InvalidValueError(
            f"the Dask client is {client.status}: connect another, and read the table with that"
        )


def _raise_any(futures: Sequence[Future]) -> None:
    """Waits for them, and raises a copy of the first error.

    The client keeps the original while its future lives, so a traceback on that would keep the
    future, and every shard, for good.
    """
    for future in futures:
        if (error := future.exception()) is not None and not future.cancelled():
            raise copy.copy(error).with_traceback(future.traceback())


def submit(client: Client, name: str, function: Any, *futures: Future, **options: Any) -> Future:
    """Functions carry their own arguments, which Dask would otherwise hash and search."""
    return client.submit(function, *futures, key=f"ge-{name}-{uuid4().hex}", **options)


def place(client: Client, recipe: Callable[..., Any], worker: str, *sources: Future) -> Future:
    """If the worker is lost, Dask runs the recipe again on another."""
    options = {"workers": [worker], "allow_other_workers": True}
    return submit(client, "shard", partial(built, recipe), *sources, **options)


class _LostError(Exception):
    """A worker that an attempt relied on is gone."""


class Holder(NamedTuple):
    address: str
    identity: str  # A worker that is restarted may have its old address, but not this.


def _identities(dask_scheduler: Any) -> dict[str, str]:
    return {address: worker.server_id for address, worker in dask_scheduler.workers.items()}


def _bound(identity: str, function: Callable[..., T], *inputs: Any) -> T:
    if distributed.get_worker().id != identity:
        raise _LostError
    return function(*inputs)


class Placement:
    """A table's shards, and the workers that hold them."""

    def __init__(self, client: Client, shards: Sequence[Future]) -> None:
        self.client, self.shards = client, shards
        # Dask never runs a task that prefers a lost worker once all workers were lost at a time.
        # So the preference goes as soon as the scheduler has acted on it.
        while not self._are_known():
            time.sleep(WATCH_SECONDS / 25)
        client.sync(client.scheduler.set_restrictions, worker={each.key: None for each in shards})
        self.holders = self._wait()

    def derived(self, recipes: Sequence[Callable[..., Any]]) -> Placement:
        """That of the table which these make of the shards, each on the worker that holds it."""
        held = zip(recipes, self.holders, self.shards, strict=True)
        futures = [place(self.client, recipe, on.address, shard) for recipe, on, shard in held]
        return Placement(self.client, futures)

    def _are_known(self) -> bool:
        running = {key for keys in self.client.processing().values() for key in keys}
        return all(shard.done() or shard.key in running for shard in self.shards)

    def _held_by(self) -> list[Sequence[str]]:
        found = self.client.who_has(self.shards)
        return [found.get(shard.key, ()) for shard in self.shards]

    def _wait(self) -> list[Holder]:
        while True:
            _raise_any(self.shards)
            self._check_kept()
            identities, held = self.client.run_on_scheduler(_identities), self._held_by()
            if all(each and each[0] in identities for each in held):
                return [Holder(each[0], identities[each[0]]) for each in held]

    def _check_kept(self) -> None:
        _check_open(self.client)
        if any(shard.cancelled() for shard in self.shards):
            raise InvalidValueError(
                "the cluster has dropped this table's shards, as a restart does: read it again"
            )

    def attempted(self, run: Callable[[Attempt], T], others: Sequence[Placement] = ()) -> T:
        """What `run` gives, which may use the shards of the other tables too."""
        placements = dict.fromkeys([self, *others])
        if any(each.client is not self.client for each in others):
            raise InvalidValueError("sharded tables of one query must be read with one Dask client")
        for _ in range(ATTEMPTS):
            for each in placements:
                each._check_kept()
            attempt = Attempt(self.client, {each: each.holders for each in placements})
            with suppress(_LostError):
                result = run(attempt)
                # Dask may have run a survivor's task again, if its only copy was on a lost worker.
                if not attempt.has_lost():
                    return result
            for each in placements:
                each.holders = each._wait()
        raise DeviceError(
            f"workers were lost in each of {ATTEMPTS} attempts at this query: see their logs, and "
            "check that they have the memory for its groups or rows"
        )


class Attempt:
    """Every task is bound to one worker, so Dask never runs it again elsewhere.

    A worker that stole a task would load its shard. And a task that ran twice might give its rows
    in another order, which would not fit what other workers had made of the first.
    """

    def __init__(self, client: Client, holders: dict[Placement, list[Holder]]) -> None:
        self._client, self._holders = client, holders
        self._identities = dict(holder for each in holders.values() for holder in each)

    def held(self, placement: Placement) -> list[tuple[Future, str]]:
        workers = (holder.address for holder in self._holders[placement])
        return list(zip(placement.shards, workers, strict=True))

    def submit(self, worker: str, function: Callable[..., Any], *inputs: Future) -> Future:
        task = partial(_bound, self._identities[worker], function)
        return submit(self._client, "query", task, *inputs, workers=[worker])

    def send(self, worker: str, parcel: Parcel) -> Future:
        try:
            return self._client.scatter([parcel], workers=[worker], hash=False)[0]
        except (OSError, KeyError):  # The second is for a worker that the scheduler has forgotten.
            time.sleep(WATCH_SECONDS)  # It may be only about to.
            if self.has_lost():
                raise _LostError from None
            raise

    def results(self, futures: Sequence[Future]) -> list[Any]:
        finished = SimpleQueue[Task[Any]]()
        # A worker may be lost even while its result is fetched, and `gather` has no timeout.
        with worker_pool(1) as pool:
            gathering = None
            try:
                pool.submit(self._client.gather, list(futures), "skip", finished=finished)
                gathering = self._watch(finished)
            finally:
                if gathering is None:
                    self._client.cancel(list(futures))
        if gathering:
            _raise_any([each for each in futures if each.status == "error"])
            if not any(each.cancelled() for each in futures):
                return list(gathering.result())
        raise _LostError

    def _watch(self, finished: SimpleQueue[Task[Any]]) -> Task[Any] | None:
        """Dask would leave a task waiting for a worker that is gone."""
        while True:
            with suppress(Empty):
                return finished.get(timeout=WATCH_SECONDS)
            if self.has_lost():
                return None

    def has_lost(self) -> bool:
        return any(
            holder.address not in held
            for placement, holders in self._holders.items()
            for holder, held in zip(holders, placement._held_by(), strict=True)
        )
