"""Plans drawn at random give the rows that a naive evaluator finds without rewriting them."""

from collections import Counter

import pytest

import gpu_encodings as ge
from gpu_encodings.backends.gpu.primitives import collect
from gpu_encodings.execution import ordering
from gpu_encodings.plan.logical.nodes import Filter, with_columns
from tests.errors import refused
from tests.execution.joins import naive
from tests.execution.joins.generator import Generator
from tests.execution.joins.pairs import rows_of
from tests.targets import GPU, HOST

# The number of plans, and the most steps in one. Nearly every step of a plan compiles a kernel.
EFFORT = {"cpu": (80, 10), HOST: (4, 4), GPU: (40, 6)}


@pytest.fixture
def small_thresholds(monkeypatch, small_partitions):
    """Lets a few rows take the paths that are meant for many."""
    monkeypatch.setattr(ordering, "FIRST_ROWS", 16)
    monkeypatch.setattr(ordering, "HOST_ROWS", 16)
    monkeypatch.setattr(ordering, "LEAST_SHARES", 8)
    monkeypatch.setattr(collect, "FIRST_ROWS", 64)


def comparable(rows):
    return [naive.key(tuple(v) if isinstance(v, list) else v for v in row.values()) for row in rows]


def check(drawn):
    result = ge.Query(drawn.node).to_arrow()
    result.validate(full=True)
    assert tuple(result.column_names) == drawn.node.names
    expected = [{name: row[name] for name in drawn.node.names} for row in drawn.rows]
    arranged = list if drawn.is_ordered else Counter
    assert arranged(comparable(result.to_pylist())) == arranged(comparable(expected))


def check_that_a_kept_row_raises(generator, drawn):
    trap = generator.trap(drawn, springs=True)
    if trap is not None:
        plans = [Filter(drawn.node, trap > 0), with_columns(drawn.node, {"trap": trap})]
        with refused(OverflowError, "int8"):
            ge.Query(generator.rng.choice(plans)).to_arrow()


@pytest.mark.parametrize("part", range(2))
def test_a_plan_gives_the_rows_of_its_naive_evaluation(device, part, small_thresholds):
    count, most_steps = EFFORT[device]
    for seed in range(part, count, 2):
        generator = Generator(seed, device, most_steps)
        try:
            check(drawn := generator.plan())
            if seed % 5 == 4:
                check_that_a_kept_row_raises(generator, drawn)
        except BaseException as error:
            error.add_note(f"The seed is {seed}.")
            raise


def test_a_slice_of_a_table_finds_every_match_of_a_repeated_key(device):
    left = ge.table({"k": range(10)}, device=device).slice(5, 3)
    right = ge.table({"k": [5, 5, 6, 0, 0, 0], "v": range(6)}, device=device)
    assert rows_of(left.join(right, "k", "left")) == Counter([(5, 0), (5, 1), (6, 2), (7, None)])


def test_the_null_group_of_coded_strings_has_a_code_within_its_dictionary(device):
    words = ge.table({"s": ["a", None, "b", "a"], "k": range(4)}, {"s": ge.Dictionary}, device)
    groups = words.join(ge.table({"k": [1]}, device=device), "k", "left").group_by("s")
    assert rows_of(groups.agg(ge.len())) == Counter([("a", 2), ("b", 1), (None, 1)])


def test_a_left_join_whose_bounds_rule_out_every_match_keeps_each_row_once(device):
    left = ge.table({"k": range(100, 3100)}, device=device)
    right = ge.table({"k": [1, 1], "v": [1, 2]}, device=device)
    assert rows_of(left.join(right, "k", "left")) == Counter((k, None) for k in range(100, 3100))
