"""A generated table of web visits with the columns that ClickBench's queries name, and 80 more.

It has about the real table's shape: rows in order of site, day and visitor, a few hits for each
visitor, popular pages among many rare ones, and mostly empty searches. It is not that table, so its
figures cannot be compared with published ones.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# Values that the queries look for.
SITE, VISITOR = 62, 435090932899640449
PAGE_HASH, REFERER_HASH = 2868770270353813622, 3594120000172545465
_JULY_2013 = 15887  # In days since 1970.
_PIECE_ROWS = 1 << 20  # Each is made by one thread, and is one file.


class _Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def chance(self, share, count):
        return self.random.random(count, np.float32) < share

    def popular(self, choices, count):
        """Numbers below `choices`, of which each is about as common as one over its rank."""
        ranks = (choices + 1.0) ** self.random.random(count)
        return np.minimum(ranks.astype(np.int64), choices) - 1

    def long_tailed(self, choices, count):
        evenly = self.random.integers(0, choices, count)
        return np.where(self.chance(0.55, count), self.popular(choices, count), evenly)

    def words(self, alphabet, count):
        letters = self.random.choice(list(alphabet), (count, 10))
        sizes = self.random.integers(3, 11, count)
        return ["".join(word[:size]) for word, size in zip(letters, sizes, strict=True)]

    def texts(self, count, *parts):
        """Each part is fixed text, a list of words to draw from, or a limit for a number."""

        def drawn(part):
            if isinstance(part, str):
                return pa.scalar(part, pa.large_string())
            if isinstance(part, int):
                return pa.array(self.random.integers(0, part, count)).cast(pa.large_string())
            return pa.array(part, pa.large_string()).take(self.popular(len(part), count))

        return pc.binary_join_element_wise(*map(drawn, (*parts, "")))


class _Texts(NamedTuple):
    """The distinct values that rows draw from. Each array ends with an empty string."""

    pages: pa.Array
    referers: pa.Array
    titles: pa.Array
    searches: pa.Array
    labels: pa.Array
    phones: pa.Array


def _texts(dice, rows, pool):
    latin = dice.words("abcdefghijklmnopqrstuvwxyz", 3000)
    cyrillic = dice.words([chr(code) for code in range(0x430, 0x450)], 6000)
    hosts = [
        f"{'www.' * (n % 3 == 0)}{word}.{('ru', 'com')[n % 2]}" for n, word in enumerate(latin)
    ]
    hosts[250], latin[300] = "www.google.com", "google"
    address = ["http://", "https://"], hosts, "/", latin, "/", latin, "/", 10**8, "?", latin
    address += "=", latin, "&page=", 50, "&sid=", 10**12
    title = *[cyrillic, " "] * 5, "- ", [*latin[:25], "Google", *latin[25:]]
    search = cyrillic, " ", cyrillic, " ", cyrillic

    def drawn(count, parts):
        pieces = 8
        dices = [_Dice(each) for each in dice.random.spawn(pieces)]
        return list(pool.map(lambda each: each.texts(count // pieces + 1, *parts), dices))

    def ended(*arrays):
        return pa.concat_arrays([pa.array(each, pa.large_string()) for each in (*arrays, [""])])

    return _Texts(
        pages=ended(*drawn(rows // 4, address)),
        referers=ended(*drawn(rows // 4, address)),
        titles=ended(*drawn(rows // 8, title)),
        searches=ended(*drawn(rows // 8, search)),
        labels=ended(dice.words("abcdefghijklmnopqrstuvwxyz", 20)),
        phones=ended(["iPad", "iPhone", *(f"Phone {number}" for number in range(14))]),
    )


def _rows_of(texts, choices, is_empty):
    """Choices wrap around, so that any number picks a text."""
    empty = len(texts) - 1
    codes = np.where(is_empty, empty, choices % empty).astype(np.int32)
    # The writer takes a small dictionary as it is, which saves hashing every row.
    return pa.DictionaryArray.from_arrays(codes, texts) if empty < 100 else texts.take(codes)


def _hashed(owners, salt):
    """64 random bits for each visitor or page, the same in every piece."""
    bits = owners.astype(np.uint64) + np.uint64(salt << 40)
    for _ in range(2):
        bits *= np.uint64(0xD1342543DE82EF95)
        bits ^= bits >> np.uint64(32)
    return bits.view(np.int64)


def _visits(dice, rows):
    """Each hit's site, day, visitor and second of the day, in that order of precedence."""
    sites = np.where(dice.chance(0.08, rows), SITE, dice.popular(6500, rows) + 17)
    days = dice.random.integers(0, 15, rows) * 2 + 1
    shape = 6600, 31, rows // 5 + 2, 86400
    fields = sites, days, *(dice.random.integers(0, limit, rows) for limit in shape[2:])
    return np.unravel_index(np.sort(np.ravel_multi_index(fields, shape)), shape)


def _other_columns(dice, labels, traits, times):
    """What only `select *` reads: flags, timings that are mostly zero, labels and times."""
    columns, rows = {}, len(traits)
    for number in range(38):
        bits = (traits >> number).astype(np.uint16)
        columns[f"Flag{number}"] = (bits % (1, 2, 5, 40)[number % 4]).astype(np.int16)
    for number in range(16):
        timings = dice.random.integers(0, 5000, rows, np.int32)
        columns[f"Timing{number}"] = timings * dice.chance(0.25, rows)
    for number in range(23):
        is_empty = (traits >> number).astype(np.uint16) % 50 >= (45 if number % 3 == 0 else 1)
        columns[f"Label{number}"] = _rows_of(labels, traits.astype(np.uint16) + number, is_empty)
    for number in range(3):
        columns[f"Time{number}"] = times + (traits % 60**number * 10**6).astype("m8[us]")
    return columns


def _piece(dice, texts, regions, wanted_visitor, sites, days, visitors, seconds):
    rows = len(sites)
    days = (days + _JULY_2013).astype("M8[D]")
    times = (days + seconds.astype("m8[s]")).astype("M8[us]")
    traits = _hashed(visitors, 1) & (2**48 - 1)
    page, referer = (dice.long_tailed(len(texts.pages) - 1, rows) for _ in range(2))
    search = dice.long_tailed(len(texts.searches) - 1, rows)
    has_referer, has_search = dice.chance(0.81, rows), dice.chance(0.13, rows)
    widths = np.array([0, 340, 1087, 1368, 1368, 1368, 1638, 1638, 1750, 1917, 1996])[traits % 11]
    is_mobile = traits % 17 == 0
    phone = np.array([0] * 20 + [1] * 6 + [*range(2, 16)])[traits % 40]
    small = {
        "IsRefresh": dice.chance(0.07, rows),
        "IsLink": dice.chance(0.07, rows),
        "IsDownload": dice.chance(0.007, rows),
        "DontCountHits": dice.chance(0.1, rows),
        "ResolutionWidth": widths,
        "WindowClientWidth": widths * 9 // 10 + dice.popular(200, rows),
        "WindowClientHeight": dice.random.integers(400, 1100, rows),
        "MobilePhone": is_mobile * (traits % 7 + 1),
        "TraficSourceID": dice.popular(8, rows) - 1,
        "SearchEngineID": has_search * (dice.popular(90, rows) + 2),
        "AdvEngineID": dice.chance(0.006, rows) * (dice.popular(18, rows) * 3 + 2),
    }
    columns = {
        "WatchID": dice.random.integers(2**62, 2**63 - 1, rows),
        "EventTime": times,
        "EventDate": days,
        "CounterID": sites.astype(np.int32),
        "UserID": np.where(visitors == wanted_visitor, VISITOR, _hashed(visitors, 2)),
        "ClientIP": _hashed(visitors // 2, 3).astype(np.int32),
        "RegionID": regions[visitors],
        "URLHash": np.where(page == 0, PAGE_HASH, _hashed(page, 4)),
        "RefererHash": np.where(referer < 3, REFERER_HASH, _hashed(referer, 5)) * has_referer,
        "MobilePhoneModel": _rows_of(texts.phones, phone, ~is_mobile),
        **{name: values.astype(np.int16) for name, values in small.items()},
        "URL": _rows_of(texts.pages, page, dice.chance(0.001, rows)),
        "Referer": _rows_of(texts.referers, referer, ~has_referer),
        "Title": _rows_of(texts.titles, page, dice.chance(0.15, rows)),
        "SearchPhrase": _rows_of(texts.searches, search, ~has_search),
    }
    return pa.table(columns | _other_columns(dice, texts.labels, traits, times))


def write(rows, folder):
    """The table, as a new folder of Parquet files."""
    folder.mkdir()
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        dice, sorting = _Dice(0), pool.submit(_visits, _Dice(1), rows)
        texts, visits = _texts(dice, rows, pool), sorting.result()
        _, _, visitors, _ = visits
        regions = dice.popular(9000, visitors.max() + 1).astype(np.int32)

        def write_piece(start):
            own = (each[start : start + _PIECE_ROWS] for each in visits)
            piece = _piece(_Dice([2, start]), texts, regions, visitors[rows // 2], *own)
            # Without Arrow's schema, every reader takes all text as plain strings.
            pq.write_table(piece, folder / f"{start:010}.parquet", store_schema=False)

        list(pool.map(write_piece, range(0, rows, _PIECE_ROWS)))
    pa.default_memory_pool().release_unused()
