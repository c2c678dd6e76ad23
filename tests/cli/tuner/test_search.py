"""The search and its statistics, on scripted times."""

import math

import numpy as np
import pytest

import gpu_encodings as ge
from gpu_encodings.backends.policies.limits import broken_limit
from gpu_encodings.backends.policies.tables import Table, shipped_table
from gpu_encodings.cli.tuner.search import HEAT_ROUNDS, Search
from gpu_encodings.cli.tuner.timings import change

ROW = "SelectPolicy/streaming"
UNTUNED = Table().row(ROW).policy


def searched(cost, noise=0.0, seed=0, row=ROW, in_use=None, capability=(8, 0)):
    """`cost` gives a policy's ms for each job, from the policy and the race's rounds."""
    random = np.random.default_rng(seed)

    def race(policies, rounds):
        drift = random.uniform(1, 2, rounds)
        return {
            each: np.outer(times := cost(each, rounds), drift)
            * random.lognormal(0, noise, (len(times), rounds))
            for each in policies
        }

    search = Search(row, in_use or Table().row(row).policy, capability)
    while search.candidates:
        search.step(race, search.candidates)
    return search


def distance(value, best):
    return 0.2 * abs(math.log2(value / best))


def test_descent_finds_the_best_of_every_axis():
    def cost(policy, _):
        shape = distance(policy.threads, 256) + distance(policy.tiles_per_warp, 8)
        limits = 0.1 * (policy.blocks_per_sm != 3) + 0.1 * (policy.max_blocks_per_sm != 4)
        return [1 + shape + limits + distance(policy.sparse_rows, 64)] * 2

    search = searched(cost, noise=0.005)
    assert search.finding.policy == ge.SelectPolicy(256, 8, 3, 4, 64)
    assert len(search.tried) < 80


def test_an_axis_is_searched_again_once_another_has_moved():
    times = {(128, 2): 1.0, (128, 8): 0.9, (512, 8): 0.5}
    found = searched(lambda p, _: [times.get((p.threads, p.tiles_per_warp), 2)]).finding
    assert (found.policy.threads, found.policy.tiles_per_warp) == (512, 8)


def test_noise_alone_hardly_ever_changes_a_row():
    found = [searched(lambda *_: [1, 1], 0.03, seed).finding.policy for seed in range(40)]
    assert found.count(UNTUNED) >= 38


@pytest.mark.parametrize(
    ("gain", "noise", "is_kept"), [(5, 0.5, True), (1.5, 0, False), (3, 30, False)]
)
def test_a_gain_in_percent_is_kept_only_above_the_noise(gain, noise, is_kept):
    search = searched(lambda p, _: [1 - gain / 100 * (p.threads == 256)] * 2, noise / 100)
    assert (search.finding.policy.threads == 256) == is_kept


def test_luck_in_a_heat_is_not_enough():
    search = searched(lambda p, rounds: [0.5 if p != UNTUNED and rounds == HEAT_ROUNDS else 1])
    assert search.finding.policy == UNTUNED


@pytest.mark.parametrize("hidden_in_heats", [False, True])
def test_no_job_pays_for_the_gain_of_another(hidden_in_heats):
    def cost(policy, rounds):
        loss = 1 if hidden_in_heats and rounds == HEAT_ROUNDS else 1.05
        return {256: [0.5, loss], 512: [0.9, 1]}.get(policy.threads, [1, 1])

    assert searched(cost).finding.policy.threads == 512


@pytest.mark.parametrize("times", [(0.9, 1.3), (0.9, 1.04)], ids=["on the whole", "in one job"])
def test_a_row_that_is_slower_than_the_default_goes_back_to_it(times):
    stale = ge.SelectPolicy(96)
    found = searched(lambda p, _: times if p == stale else [1, 1], in_use=stale).finding
    assert found.policy == UNTUNED
    assert change(found.times, found.before).speedup == pytest.approx(math.prod(times) ** 0.5)


def test_a_row_that_ties_with_the_default_stays():
    assert searched(lambda *_: [1], in_use=ge.SelectPolicy(96)).finding.policy.threads == 96


def test_the_shipped_row_is_tried_beside_a_saved_one():
    shipped = shipped_table((9, 0)).row(ROW).policy
    search = searched(lambda p, _: [1 + (p != shipped)], 0, 0, ROW, ge.SelectPolicy(96), (9, 0))
    assert search.finding.policy == shipped


def greedy(policy, _):
    """The more threads share a multiprocessor, and the more tiles, the faster."""
    return [1 / (policy.threads * max(policy.blocks_per_sm, 1) * policy.tiles_per_warp)]


@pytest.mark.parametrize("capability", [(8, 6), (9, 0), (10, 7)])
def test_no_candidate_breaks_a_limit(capability):
    tried = searched(greedy, capability=capability).tried
    assert any(each.blocks_per_sm for each in tried)
    assert not any(broken_limit(each, capability) for each in tried)


@pytest.mark.parametrize(
    ("row", "sharing"),
    [
        ("DecodePolicy", 256),
        ("ReducePolicy", 256),
        ("GroupByPolicy/private", 256),
        ("ReducePolicy/probing", 256),
        ("DecodePolicy/staging", 1024),
    ],
)
def test_a_row_leaves_registers_for_larger_programs_than_its_jobs(row, sharing):
    tried = searched(greedy, row=row).tried
    assert max(each.threads * max(each.blocks_per_sm, 1) for each in tried) == sharing
    assert not any(0 < each.max_blocks_per_sm < each.blocks_per_sm for each in tried)


def test_a_policy_without_tiles_is_searched_along_its_other_axes():
    def cost(policy, _):
        return [1 + distance(policy.threads, 64) + 0.1 * (policy.blocks_per_sm != 16)]

    assert searched(cost, row="ParquetPolicy/zstd").finding.policy == ge.ParquetPolicy(64, 16)


def test_one_stalled_round_hides_no_gain():
    new = np.array([0.9] * 14 + [50])
    assert change(new, np.ones(15)).is_gain
