"""The laws over a fixed set of columns, since each tree and type costs compilations."""

from dataclasses import replace

import pytest

import gpu_encodings as ge
from gpu_encodings.encodings.prefix import Prefix
from gpu_encodings.execution.loading import appending
from gpu_encodings.testing import laws, oracle, pools
from tests import samples
from tests.targets import HOST, TARGETS, skip_without_nvcomp

pytestmark = pytest.mark.usefixtures("small_partitions")

ROWS = 2700
# Type, tree, and whether there are nulls. These cover each reader and each physical type.
EVERY_LAW = [
    ("bool", "plain", True),
    ("bool", "run_end", False),
    ("int8", "canonical", True),
    ("int16", "patched_frame", False),
    ("int32", "runs_of_frame", True),
    ("int64", "frame", False),
    ("small_int64", "packed", False),
    ("small_int64", "patched", True),
    ("far_int64", "frame_of_runs", False),
    ("uint32", "dictionary_of_frame", False),
    ("uint64", "packed", True),
    ("float16", "plain", True),
    ("float32", "runs_of_dictionary", False),
    ("float64", "dictionary", True),
    ("price", "frame", True),
    ("wide_decimal", "patched", True),
    ("far_decimal", "frame", False),
    ("full_decimal", "plain_codes", False),
    ("date32", "frame_of_dictionary", False),
    ("zoned", "runs_of_runs", True),
    ("string", "plain", True),
    ("string_view", "run_codes", True),
    ("large_binary", "run_end", False),
    ("fixed_binary", "plain", False),
    ("bool", "sparse", True),
    ("one_string", "constant", True),
    ("int32", "sequence", False),
    ("duration", "zigzag", True),
    ("far_int64", "delta", True),
    ("timestamp", "tile_frame", False),
    ("whole_seconds", "frame", True),
    ("float64", "alp", True),
    ("string", "zstd", True),
    ("binary", "fsst", True),
]
# These differ from the above in their logical type, or in how the same readers nest.
MAIN_LAWS = [
    ("uint8", "dictionary_of_runs", True),
    ("uint16", "canonical", False),
    ("decimal32", "packed", True),
    ("decimal64", "run_end", False),
    ("date64", "dictionary", True),
    ("time32", "packed", False),
    ("time64", "packed", True),
    ("timestamp", "plain", False),
    ("duration", "frame", True),
    ("large_string", "patched_codes", False),
    ("flag", "dictionary", False),
    ("binary", "dictionary_of_runs", True),
    ("binary_view", "canonical", False),
    ("one_float", "constant", False),
    ("stray_seconds", "frame", False),
    ("string", "sparse_dictionary", True),
    ("int16", "sparse_codes", False),
    ("full_decimal", "patched_zigzag", False),
    ("full_decimal", "sequence", True),
    ("uint64", "plain_delta", False),
    ("int32", "frame_of_delta", False),
    ("wide_decimal", "runs_of_tile_frame", True),
    ("float32", "runs_of_alp", False),
    ("int8", "zstd", True),
    ("string", "runs_of_fsst", False),
]


def make_sample(type_name, tree, nullable, device):
    if tree == "zstd":
        skip_without_nvcomp(device)
    kind, pool = pools.TYPES[type_name]
    rows = pools.draw_rows(pool, ROWS, null_share=0.15 * nullable)
    array = ge.array(oracle.arrow(rows, kind), samples.trees_for(kind)[tree], device)
    return laws.Sample(array, rows, kind, pool)


def _name(value):
    if isinstance(value, tuple):
        return f"{value[0]}-{value[1]}{'-nulls' * value[2]}"
    return value.__name__


def cases(columns, chosen_laws, always, one_in):
    """Every column and law on the CPU and a GPU. On the host, where each costs runs of g++, a
    column keeps the laws in `always`, and the other laws take turns among the columns."""
    others = [law for law in chosen_laws if law not in always]
    chosen = [
        pytest.param(device, column, law, id=f"{target}-{_name(column)}-{_name(law)}")
        for target, device in TARGETS.items()
        for turn, column in enumerate(columns)
        for law in chosen_laws
        if device != HOST or law in always or (turn + others.index(law)) % one_in == 0
    ]
    return pytest.mark.parametrize(("device", "column", "law"), chosen)


# These reach each way in which a kernel calls a reader: by tile, in part, by row, and under a
# filter that compares it with literals. The last three need no kernel of their own.
READER_LAWS = (
    laws.round_trips,
    laws.take_gives_the_rows_asked_for,
    laws.aggregates_see_only_the_rows_that_pass,
    laws.indexing_gives_a_scalar,
    laws.canonicalize_keeps_the_rows,
    laws.moving_keeps_the_encoding_and_the_rows,
)


@cases(EVERY_LAW, laws.ARRAY_LAWS, always=READER_LAWS, one_in=17)
def test_every_reader_keeps_every_law(device, column, law):
    law(make_sample(*column, device))


@pytest.mark.parametrize("law", laws.TABLE_LAWS, ids=_name)
@pytest.mark.parametrize("column", EVERY_LAW, ids=_name)
def test_every_encoding_keeps_the_laws_of_tables(column, law):
    law(make_sample(*column, "cpu"))


# Saving encodes a cut partition again, so its tree changes. tests/api/test_concat.py saves them.
CUT_LAWS = [
    law
    for law in (*laws.ARRAY_LAWS, *laws.TABLE_LAWS)
    if law is not laws.saving_keeps_the_encoding_and_the_rows
]


@pytest.mark.parametrize("law", CUT_LAWS, ids=_name)
@pytest.mark.parametrize("column", [each for each in EVERY_LAW if each[1] != "zstd"], ids=_name)
def test_a_partition_that_an_append_has_cut_keeps_the_laws(column, law, monkeypatch):
    """A cut adds no kernel, so the CPU is enough. `Zstd` is encoded again, and never cut."""
    whole = make_sample(*column, "cpu")
    monkeypatch.setattr(appending, "FEW_ROWS", 1024)
    monkeypatch.setattr(appending, "SETTLED_ROWS", 1024)
    tree = samples.trees_for(whole.kind)[column[1]]
    parts = (oracle.arrow(rows, whole.kind) for rows in (whole.rows[:1500], whole.rows[1500:]))
    array = ge.concat([ge.table({"x": ge.array(part, tree, "cpu")}) for part in parts])["x"]
    assert array._column.partitions[0].values.encoding is Prefix
    law(replace(whole, array=array))


@cases(
    MAIN_LAWS,
    [
        laws.slices_hold_their_own_rows,
        laws.take_gives_the_rows_asked_for,
        laws.filter_keeps_rows_in_order,
        laws.aggregates_see_only_the_rows_that_pass,
    ],
    always=(),
    one_in=8,
)
def test_every_type_keeps_the_main_laws(device, column, law):
    law(make_sample(*column, device))


@pytest.mark.parametrize("type_name", pools.TYPES)
def test_every_type_round_trips_through_every_tree(type_name):
    kind, pool = pools.TYPES[type_name]
    for rows in (pools.draw_rows(pool, 2100, null_share=0.1), [], [None] * 3, pool[:1]):
        source = oracle.arrow(rows, kind)
        for tree in samples.trees_for(kind).values():
            laws.round_trips(laws.Sample(ge.array(source, tree, "cpu"), rows, kind, pool))
