"""Coordinate descent for one row of a table, a step at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple, TypeAlias

from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.backends.policies.limits import Capability
from gpu_encodings.backends.policies.tables import Table, shipped_table
from gpu_encodings.cli.tuner import space
from gpu_encodings.cli.tuner.timings import LEAST_GAIN, change, loses_a_job
from gpu_encodings.core.dtypes import NDArray

# Times policies side by side for so many rounds. Gives each one's ms by job and round.
Race: TypeAlias = Callable[[Sequence[Policy], int], Mapping[Policy, NDArray]]

HEAT_ROUNDS, FINAL_ROUNDS = 3, 15
_FINALISTS = 2


class Finding(NamedTuple):
    """The best policy so far, and its times beside those of two others in the same race."""

    policy: Policy
    times: NDArray
    before: NDArray  # Of the policy that was in use.
    untuned: NDArray


class Search:
    """Whenever it is stopped, `finding` holds nothing that a race of its own has not confirmed."""

    def __init__(self, row: str, in_use: Policy, capability: Capability) -> None:
        self.row, self._capability = row, capability
        self.in_use, self.untuned = in_use, Table().row(row).policy
        # No job may end up slower than it is under the baseline.
        self._baseline = self._best = in_use
        self.finding: Finding | None = None
        self.tried = {in_use, self.untuned}
        self._steps = self._propose()
        # What the next step would time. Once it is empty the search is over.
        self.candidates: list[Policy] = list(dict.fromkeys([in_use, self.untuned]))

    def step(self, race: Race, sound: Sequence[Policy]) -> None:
        """`sound` are the candidates that gave the right answers."""
        if self.finding is None:
            self._open(race)
        elif finalists := self._heat(race, sound):
            self._final(race, finalists)
        self.tried.update(self.candidates)
        self.candidates = next(self._steps, [])

    def _propose(self) -> Iterator[list[Policy]]:
        """Goes round the axes, until none has an untried neighbour of the best policy."""
        shipped = shipped_table(self._capability).row(self.row).policy
        idle = 0
        for axis in cycle(space.AXES):
            near = dict.fromkeys([shipped, *axis(self._best)])
            fresh = [
                policy
                for policy in near
                if policy not in self.tried and space.is_allowed(self.row, policy, self._capability)
            ]
            idle = 0 if fresh else idle + 1
            if fresh:
                yield fresh
            elif idle == len(space.AXES):
                return

    def _open(self, race: Race) -> None:
        """The first race, between the policy in use and the untuned one, chooses the baseline."""
        times = race(self.candidates, FINAL_ROUNDS)
        if loses_a_job(times[self.in_use], times[self.untuned]):
            self._baseline = self.untuned
        self._adopt(self._baseline, times)

    def _heat(self, race: Race, challengers: Sequence[Policy]) -> list[Policy]:
        """A short race among all the challengers, which gives the few that go on to a final."""
        if not challengers:
            return []
        times = race([self._baseline, self._best, *challengers], HEAT_ROUNDS)
        sizes = {each: change(times[each], times[self._best]).size for each in challengers}
        promising = [
            each
            for each in challengers
            if sizes[each] < -LEAST_GAIN / 2 and not loses_a_job(times[each], times[self._baseline])
        ]
        return sorted(promising, key=sizes.__getitem__)[:_FINALISTS]

    def _final(self, race: Race, finalists: Sequence[Policy]) -> None:
        # The fastest of many in a heat is partly the luckiest, so it is timed afresh.
        times = race([self.in_use, self.untuned, self._best, *finalists], FINAL_ROUNDS)
        changes = {each: change(times[each], times[self._best]) for each in finalists}
        winners = [
            each
            for each in finalists
            if changes[each].is_gain and not loses_a_job(times[each], times[self._baseline])
        ]
        if winners:
            self._adopt(min(winners, key=changes.__getitem__), times)

    def _adopt(self, policy: Policy, times: Mapping[Policy, NDArray]) -> None:
        self._best = policy
        self.finding = Finding(policy, times[policy], times[self.in_use], times[self.untuned])
