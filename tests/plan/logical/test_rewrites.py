"""Each rewrite does what it is for, and holds back where it would change the answer."""

import pandas as pd
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.plan.expressions import position
from gpu_encodings.plan.logical import joins
from gpu_encodings.plan.logical.joins import Key
from gpu_encodings.plan.logical.nodes import Aggregate, Join, Scan, Shared, Sort, TopK, Union
from gpu_encodings.plan.logical.traversal import spine
from tests.errors import refused
from tests.plan.logical.plans import filters_before_joins, rewritten, rows, table


@pytest.fixture(scope="module")
def left():
    return table(k=[1, 2, 3], x=[10, 0, 30])


@pytest.fixture(scope="module")
def right():
    return table(j=[1, 3, 3, 4], y=[5, 6, 40, 8])


def joined(left, right, kind, keys, condition=None):
    return ge.Query(joins.join(left._plan, right._plan, kind, keys, condition, "mark"))


def test_a_wide_table_is_read_only_in_the_columns_that_are_needed():
    wide = table(**{f"c{n}": range(n, n + 30) for n in range(105)})
    query = wide.filter(col("c3") > 5).sort("c50", descending=True).head(10).select("c104")
    assert [scan.columns for scan in rewritten(query, Scan)] == [("c3", "c50", "c104")]
    assert [top.names for top in rewritten(query, TopK)] == [("c50", "c104")]
    assert query.to_arrow()["c104"].to_pylist() == list(range(133, 123, -1))


def test_a_join_keeps_only_the_columns_that_are_read_above_it(left, right):
    query = left.join(right, left_on="k", right_on="j", how="left").agg(col("x").sum())
    assert {scan.columns for scan in rewritten(query, Scan)} == {("k", "x"), ("j",)}
    assert rows(query) == [(70,)]


def test_a_limit_joins_its_sort_through_a_projection_but_not_a_filter(left):
    ordered = left.sort("x")
    assert [top.count for top in rewritten(ordered.select("k").head(2), TopK)] == [2]
    assert rows(ordered.filter(100 // (col("x") + 1) < 50).head(1)) == [(1, 10)]


@pytest.mark.parametrize(
    ("how", "moved"),
    [("inner", {"x > 0", "y > 5"}), ("left", {"x > 0"}), ("right", {"y > 5"}), ("full", set())],
)
def test_a_filter_moves_only_to_a_side_that_gets_no_nulls(left, right, how, moved):
    query = left.join(right, left_on="k", right_on="j", how=how)
    query = query.filter((col("x") > 0) & (col("y") > 5)).select("x", "y")
    # A full join is taken apart only once the filters are in place.
    assert filters_before_joins(query) == moved
    assert rows(query) == [(30, 40), (30, 6)]


def test_alternatives_across_a_join_filter_each_side(left, right):
    either = ((col("x") == 10) & (col("y") == 5)) | ((col("x") == 30) & (col("y") == 6))
    query = left.join(right, left_on="k", right_on="j").filter(either)
    assert filters_before_joins(query) == {"(x == 10) | (x == 30)", "(y == 5) | (y == 6)"}
    assert rows(query) == [(1, 10, 5), (3, 30, 6)]


def test_an_equality_that_every_alternative_has_becomes_a_key(left, right):
    pairs, is_equal = left.join(right, how="cross"), col("k") == col("j")
    query = pairs.filter((is_equal & (col("y") == 5)) | (is_equal & (col("x") < col("y"))))
    assert [len(join.left_keys) for join in rewritten(query, Join)] == [1]
    assert rows(query) == [(1, 10, 1, 5), (3, 30, 3, 40)]
    assert len(rows(pairs.filter(is_equal | (col("y") == 8)))) == 6


def test_a_filter_that_may_raise_stays_above_a_join(left, right):
    query = left.join(right, left_on="k", right_on="j").filter(60 // col("x") > 2)
    assert rows(query) == [(1, 10, 5)]


def test_a_comparison_with_ordered_categories_meets_no_row_that_a_join_drops():
    grades = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    frame = pd.DataFrame({"k": [1, 2], "grade": grades, "least": ["high", "neither"]})
    graded, is_short = ge.table(frame, device="cpu"), col("grade") < col("least")
    assert rows(graded.join(table(k=[1]), "k").filter(is_short)) == [(1, "low", "high")]
    with refused(ValueError, "not one of the ordered categories"):
        rows(graded.join(table(k=[2]), "k").filter(is_short))


def test_a_filter_on_a_group_key_moves_below_the_aggregate_unless_it_splits_a_group():
    counts = table(x=[0.0, -0.0, -0.0, 2.0]).group_by("x").agg(ge.len())
    (aggregate,) = rewritten(counts.filter(col("x") < 1), Aggregate)
    assert str(aggregate.input) == "filter x < 1"
    assert rows(counts.filter(1 / col("x") > 1)) == [(0.0, 3)]


@pytest.mark.parametrize("kind", ["inner", "left", "full", "semi", "anti", "mark"])
def test_an_equality_in_a_condition_becomes_a_key(left, right, kind):
    query = joined(left, right, kind, [], (col("j") == col("k")) & (col("x") > col("y")))
    with_keys = joined(left, right, kind, [Key(col("k"), col("j"))], col("x") > col("y"))
    # The nulls of a full join come from a join with no rows.
    assert sum(not join.left_keys for join in rewritten(query, Join)) == (kind == "full")
    assert rows(query) == rows(with_keys)


def test_a_full_join_with_a_condition_is_made_of_joins_that_only_compare_keys(left, right):
    query = joined(left, right, "full", [Key(col("k"), col("j"))], col("x") > col("y"))
    assert len(rewritten(query, Union)) == 1
    assert all(j.kind != "full" and j.condition is None for j in rewritten(query, Join))
    pairs = [(1, 10, 1, 5), (2, 0, None, None), (3, 30, 3, 6)]
    assert rows(query) == [*pairs, (None, None, 3, 40), (None, None, 4, 8)]


def test_a_node_with_two_readers_is_computed_once_and_takes_the_filter_of_neither(left):
    totals = left.group_by("k").agg(col("x").sum().alias("total"))
    query = totals.filter(col("k") > 1).join(totals.agg(col("total").sum()), how="cross")
    (aggregate, _) = rewritten(query, Aggregate)
    assert any(node.input is aggregate for node in rewritten(query, Shared))
    assert rows(query) == [(2, 0, 40), (3, 30, 40)]


def test_a_semi_join_moves_below_an_aggregate_by_its_keys(right):
    query = right.group_by("j").agg(col("y").sum()).join(table(j=[3]), "j", "semi")
    assert Join in rewritten(query, Aggregate)[0].kinds
    assert rows(query) == [(3, 46)]


def test_an_anti_join_asks_about_groups_and_not_their_rows(right):
    query = right.group_by("j").agg(col("y").sum()).join(table(j=[3]), "j", "anti")
    assert Join not in rewritten(query, Aggregate)[0].kinds
    assert rows(query) == [(1, 5), (4, 8)]


@pytest.mark.parametrize("how", ["inner", "semi", "anti"])
def test_a_filtered_table_reaches_each_part_of_a_union(right, how):
    parts = [right.filter(col("y") > 5), right.select("j", col("y") * 2).rename({"y * 2": "y"})]
    query = ge.concat(parts).join(table(j=[3, 4]).filter(col("j") < 4), "j", how)
    (union,) = rewritten(query, Union)
    assert all(Join in part.kinds for part in union.inputs)
    matched, others = [(3, 12), (3, 40), (3, 6), (3, 80)], [(1, 10), (4, 16), (4, 8)]
    assert rows(query) == (others if how == "anti" else matched)


def test_a_semi_join_reduces_a_right_side_that_repeats_its_rows():
    many = table(k=[row % 50 for row in range(500)])
    query = table(k=[7, -1]).join(many.join(many, "k"), "k", "semi")
    assert [join.kind for join in rewritten(query, Join)] == ["semi", "inner", "semi"]
    assert rows(query) == [(7,)]


@pytest.mark.parametrize(("least", "tables", "matched"), [(5, 1, [6, 40]), (6, 2, [40])])
def test_joins_with_the_same_rows_of_a_table_share_one_build(right, least, tables, matched):
    left = table(k=range(20), x=range(0, 200, 10))
    first = left.join(right.filter(col("y") > 5), left_on="k", right_on="j", how="semi")
    other = right.select(n=col("j"), z=col("y")).filter(col("z") > least)
    query = first.join(other, left_on="k", right_on="n", how="left")
    assert len({join.right for join in rewritten(query, Join)}) == tables
    assert set(rows(query)) == {(4, 40, 8), *((3, 30, z) for z in matched)}


def test_builds_are_not_shared_where_one_name_means_two_columns(left):
    wide = table(k=[1, 2], a=[10, 20], b=[30, 40])
    parts = [left.join(wide.select("k", v=col(name)), "k", "left") for name in "ab"]
    assert rows(ge.concat(parts).agg(col("v").sum())) == [(100,)]


def test_a_semi_join_stays_above_a_step_that_reads_the_order_of_its_rows(right):
    ordered = right.sort("j")
    numbered = ordered.with_columns(position().alias("place"))
    for query in (numbered, ordered.group_by("j").agg(position().min())):
        (sort,) = rewritten(query.join(table(j=[3]), "j", "semi"), Sort)
        assert Join not in sort.kinds


def test_matches_that_are_only_counted_are_counted_before_the_join():
    many = table(k=[1, 1, 1, 2, 2, 2], v=[1, None, 3, 4, 5, 6])
    groups = table(k=[1, 2, 3]).join(many, "k", "left").group_by("k")
    query = groups.agg(col("v").count(), ge.len())
    assert Aggregate in rewritten(query, Join)[-1].right.kinds
    assert rows(query) == [(1, 2, 3), (2, 3, 3), (3, 0, 1)]
    assert rows(groups.agg(ge.len(), col("v").sum())) == [(1, 3, 4), (2, 3, 15), (3, 1, None)]


def test_the_largest_relation_streams_however_the_joins_were_written(left):
    large = table(k=[1, 2, 5] * 20, j=range(60))
    query = left.join(table(j=[0, 1, 2]), how="cross").join(large, ["k", "j"])
    assert all(join.left_keys for join in rewritten(query, Join))
    assert spine(rewritten(query, Join)[-1])[0].table.length == 60
    assert rows(query) == [(1, 10, 0), (2, 0, 1)]


@pytest.mark.parametrize("make", [int, str, lambda n: n * 10**12], ids=["dense", "text", "sparse"])
def test_relations_are_not_joined_on_a_key_that_repeats_in_both(make):
    def keys(count, distinct):
        return [make(row % distinct) for row in range(count)]

    lines = table(order=keys(900, 300), seller=keys(900, 20))
    orders = table(order=keys(300, 300), buyer=keys(300, 100))
    buyers = table(buyer=keys(100, 100), nation=keys(100, 3))
    sellers = table(seller=keys(20, 20), nation=keys(20, 3))
    query = lines.join(orders, "order").join(buyers, "buyer").join(sellers, ["seller", "nation"])
    for join in rewritten(query, Join):
        assert not all(key.startswith("nation") for key in join.right_keys)
    same_nation = sum(row % 100 % 3 == row % 20 % 3 for row in range(900))
    assert rows(query.agg(ge.len())) == [(same_nation,)]


def test_a_text_key_that_may_repeat_is_not_used_without_the_others():
    people = table(id=range(90), country=["Peru", "Chad", "Oman"] * 30)
    friends = table(a=range(9), b=[3, 5, 8] * 3).filter(col("a") > 0)
    query = friends.join(people, left_on="a", right_on="id")
    query = query.join(people, left_on=["b", "country"], right_on=["id", "country"])
    assert [len(join.right_keys) for join in rewritten(query, Join)] == [1, 2]
    assert rows(query.select("a")) == [(2,), (3,), (5,), (6,), (8,)]


def test_a_small_left_side_filters_the_large_side_that_is_built():
    query = table(k=[7, -1]).join(table(k=range(500), v=range(500)), "k", "left")
    assert [join.kind for join in rewritten(query, Join)] == ["semi", "left"]
    assert rows(query) == [(-1, None), (7, 7)]


def test_pairs_that_passed_a_condition_are_not_filtered_by_their_own_rows():
    small, large = table(k=[7, 9]), table(j=range(500), v=range(500))
    query = joined(small, large, "left", [Key(col("k"), col("j"))], col("v") + col("k") > 15)
    assert [join.kind for join in rewritten(query, Join)] == ["inner", "left"]
    assert rows(query) == [(7, None, None), (9, 9, 9)]


@pytest.mark.parametrize("how", ["inner", "full"])
def test_a_variance_above_joins_may_be_run_again_within_its_range(how):
    far = table(k=[1, 1, 1, 2, 2, 2], x=[1e15, 1e15 + 1, 1e15 + 2] * 2)
    query = far.join(table(k=[1, 2]).filter(col("k") > 0), "k", how).group_by("k")
    assert rows(query.agg(col("x").var())) == [(1, 1.0), (2, 1.0)]
