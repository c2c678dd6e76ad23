"""Lengths, trims, ILIKE and the functions that make new strings, against Python's."""

# The Greek letters are meant.
# ruff: noqa: RUF001
import random
import re
from datetime import date

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from tests.errors import refused

s, n = col("s"), col("n")
_draw = random.Random(0)
WORDS = ["".join(_draw.choices("aAb  \tkK\u212aéÉ€😀\u3000", k=size % 23)) for size in range(600)]
# No symbol covers the last, so FSST escapes its bytes.
WORDS += ["a" * 127 + "é€😀z", None, "ÿ\0語"]
ENCODINGS = [ge.FSST, ge.Plain, ge.Dictionary]


def computed(expr, device="cpu", encoding=ge.Plain, **columns):
    result = ge.table(columns, {"s": encoding}, device).select(expr).to_arrow()
    result.validate(full=True)
    return result.column(0).to_pylist()


def each(function):
    return [None if word is None else function(word) for word in WORDS]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_lengths_count_characters_or_bytes(device, encoding):
    both = s.str.len_chars() * 1000 + s.str.len_bytes()
    found = computed(both, device, encoding, s=WORDS)
    assert found == each(lambda word: len(word) * 1000 + len(word.encode()))
    assert found[600] == 131_137


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.host_subset("encoding", one_in=3)
def test_characters_are_stripped_from_the_ends(device, encoding):
    for listed in (None, "", "😀a é", "€\u212aÉ"):
        found = computed(s.str.strip_chars(listed), device, encoding, s=WORDS)
        assert found == each(lambda word, listed=listed: word.strip(listed))
    expr = s.str.strip_chars_start("ab ").str.strip_chars_end()
    assert computed(expr, device, encoding, s=WORDS) == each(lambda w: w.lstrip("ab ").rstrip())


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.host_subset("encoding", one_in=3)
def test_ilike_takes_every_case_of_a_letter(device, encoding):
    # The last three have too many states for an automaton.
    patterns = [
        "",
        "%k%",
        "é%",
        "%\u212a_É%",
        "%A%b%😀",
        "%é________k%",
        "%K_______a",
        "A" * 127 + "É%",
    ]
    for pattern in patterns:
        regex = re.compile(pattern.lower().replace("%", ".*").replace("_", "."), re.DOTALL)
        expected = each(lambda word, regex=regex: bool(regex.fullmatch(word.lower())))
        assert any(expected)
        assert computed(s.str.ilike(pattern), device, encoding, s=WORDS) == expected, pattern


def test_a_slice_may_differ_from_row_to_row(device):
    cuts = [(offset, length) for offset in (-7, -2, 0, 1, 9, None) for length in (-1, 0, 3, None)]
    columns = dict(zip("nm", map(list, zip(*cuts, strict=True)), strict=True))

    def expected(offset, length):
        if offset is None or length is None:
            return None
        start = offset + 5 * (offset < 0)
        return "aé€😀z"[max(start, 0) : max(start + max(length, 0), 0)]

    found = computed(s.str.slice(n, col("m")), device, s=["aé€😀z"] * len(cuts), **columns)
    assert found == [expected(*cut) for cut in cuts]
    assert computed(s.str.slice(n), s=[b"\xff\x80a", b""], n=[1, -1]) == [b"\x80a", b""]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()])
@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (s.str.to_uppercase(), ["AẞA", "ΟΣ", None]),
        (s.str.to_lowercase(), ["aßa", "οσ", None]),
        (s.str.matches(r"^a.\w$"), [True, False, None]),
        (s.str.replace_all("(a)|Σ", r"<\1>"), ["<a>ß<a>", "Ο<>", None]),
        (s.str.replace_all(".", "!", literal=True), ["aßa", "ΟΣ", None]),
        (s.str.head(-1), ["aß", "Ο", None]),
        (s.str.tail(2), ["ßa", "ΟΣ", None]),
        (s.str.strip_prefix("aß").str.strip_suffix("Σ"), ["a", "Ο", None]),
        (ge.concat_str("s", ge.lit("-"), n), ["aßa-1", None, None]),
        (ge.concat_str([s, n], separator=", ", ignore_nulls=True), ["aßa, 1", "ΟΣ", ""]),
        (ge.concat_str(ge.lit("on "), date(2020, 1, 2)), ["on 2020-01-02"] * 3),
    ],
    ids=str,
)
def test_functions_of_each_type_of_string(kind, expr, expected):
    assert computed(expr, s=pa.array(["aßa", "ΟΣ", None], kind), n=[1, None, None]) == expected


def test_work_above_a_new_string_stays_on_the_device(device):
    table = ge.table({"s": ["Oslo", "OSLO ", "Lima", None]}, device=device)
    query = table.group_by(city=s.str.strip_chars().str.to_lowercase()).agg(n=ge.len()).sort("city")
    assert query.to_arrow().to_pydict() == {"city": ["lima", "oslo", None], "n": [1, 2, 1]}
    assert "once for each distinct value" in query.explain()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: s.str.matches("(a"), ValueError, "regular expression"),
        (lambda: s.str.matches(s), TypeError, "takes a string"),
        (lambda: s.str.replace_all("a", r"\1"), ValueError, "replacement"),
        (lambda: s.str.replace_all("", "a", literal=True), ValueError, "not empty"),
        (lambda: s.str.strip_chars(5), TypeError, "takes a string"),
        (lambda: s.str.strip_chars("\ud800"), ValueError, "valid Unicode"),
        (lambda: s.str.head(None), TypeError, "must be an integer"),
        (lambda: ge.concat_str(s, separator=1), TypeError, "separator"),
        (lambda: computed(s.str.len_chars(), s=[b"a"]), TypeError, "needs strings"),
        (lambda: computed(s.str.to_uppercase(), s=[1]), TypeError, "int64"),
        (lambda: computed(ge.concat_str(s, s), s=[b"a"]), TypeError, "needs strings"),
        (lambda: computed(s.str.slice(s), s=["a"]), TypeError, "integer positions"),
    ],
)
def test_a_bad_argument_is_refused(call, error, message):
    with refused(error, message):
        call()


def test_a_groups_extreme_is_cut_by_its_bytes_and_not_its_codes(device):
    table = ge.table({"n": [0, 1] * 300, "s": WORDS[:600]}, {"s": ge.FSST}, device)
    found = table.group_by("n").agg(cut=s.max().str.slice(2, 5)).sort("n").to_arrow()
    assert found["cut"].to_pylist() == [max(WORDS[first:600:2])[2:7] for first in (0, 1)]
