"""A generated table of web visits with the columns that ClickBench's queries name, and 80 more.

It has about the real table's shape: rows in order of site, day and visitor, a few hits for each
visitor, popular pages among many rare ones, and mostly empty searches. It is not that table, so its
figures cannot be compared with published ones.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Values that the queries look for.
SITE, VISITOR = 62, 435090932899640449
PAGE_HASH, REFERER_HASH = 2868770270353813622, 3594120000172545465
_JULY_2013 = 15887  # In days since 1970.
_PIECE_ROWS = 1 << 20  # Each has under 2 GiB of text.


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


def _rows_of(pool, choices, is_empty):
    pool = pa.concat_arrays([pool, pa.array([""], pool.type)])
    choices = np.where(is_empty, len(pool) - 1, choices)
    pieces = (choices[start : start + _PIECE_ROWS] for start in range(0, len(choices), _PIECE_ROWS))
    return pa.chunked_array([pool.take(piece).cast(pa.string()) for piece in pieces])


def _visits(dice, rows):
    """Each hit's site, day, visitor and second of the day, in that order of precedence."""
    sites = np.where(dice.chance(0.08, rows), SITE, dice.popular(6500, rows) + 17)
    days = dice.random.integers(0, 15, rows) * 2 + 1
    shape = 6600, 31, rows // 5 + 2, 86400
    fields = sites, days, *(dice.random.integers(0, limit, rows) for limit in shape[2:])
    return np.unravel_index(np.sort(np.ravel_multi_index(fields, shape)), shape)


def _text_columns(dice, rows, page, referer, has_referer, has_search):
    latin = dice.words("abcdefghijklmnopqrstuvwxyz", 3000)
    cyrillic = dice.words([chr(code) for code in range(0x430, 0x450)], 6000)
    hosts = [
        f"{'www.' * (n % 3 == 0)}{word}.{('ru', 'com')[n % 2]}" for n, word in enumerate(latin)
    ]
    hosts[250], latin[300] = "www.google.com", "google"
    address = ["http://", "https://"], hosts, "/", latin, "/", latin, "/", 10**8, "?", latin
    address += "=", latin, "&page=", 50, "&sid=", 10**12
    pages, phrases = rows // 4 + 8, rows // 8 + 8
    titles = dice.texts(
        pages // 2, *[cyrillic, " "] * 5, "- ", [*latin[:25], "Google", *latin[25:]]
    )
    searches = dice.texts(phrases, cyrillic, " ", cyrillic, " ", cyrillic)
    return {
        "URL": _rows_of(dice.texts(pages, *address), page, dice.chance(0.001, rows)),
        "Referer": _rows_of(dice.texts(pages, *address), referer, ~has_referer),
        "Title": _rows_of(titles, page % len(titles), dice.chance(0.15, rows)),
        "SearchPhrase": _rows_of(searches, dice.long_tailed(phrases, rows), ~has_search),
    }


def _other_columns(dice, rows, traits, times):
    """What only `select *` reads: flags, timings that are mostly zero, labels and times."""
    columns, labels = {}, pa.array(dice.words("abcdefghijklmnopqrstuvwxyz", 20), pa.large_string())
    for number in range(38):
        columns[f"Flag{number}"] = ((traits >> number) % (1, 2, 5, 40)[number % 4]).astype(np.int16)
    for number in range(16):
        timings = dice.random.integers(0, 5000, rows, np.int32)
        columns[f"Timing{number}"] = timings * dice.chance(0.25, rows)
    for number in range(23):
        is_empty = (traits >> number) % 50 >= (45 if number % 3 == 0 else 1)
        columns[f"Label{number}"] = _rows_of(labels, (traits + number) % len(labels), is_empty)
    for number in range(3):
        columns[f"Time{number}"] = times + (traits % 60**number * 10**6).astype("m8[us]")
    return columns


def table(rows, seed=0):
    dice = _Dice(seed)
    sites, days, visitors, seconds = _visits(dice, rows)
    days = (days + _JULY_2013).astype("M8[D]")
    times = (days + seconds.astype("m8[s]")).astype("M8[us]")

    def each(owners, low, high):
        """A number for each visitor or page, on all its rows."""
        return dice.random.integers(low, high, owners.max() + 1)[owners]

    identities, traits = each(visitors, -(2**63), 2**63 - 1), each(visitors, 0, 2**48)
    identities[visitors == visitors[rows // 2]] = VISITOR
    page, referer = (dice.long_tailed(rows // 4 + 8, rows) for _ in range(2))
    has_referer, has_search = dice.chance(0.81, rows), dice.chance(0.13, rows)
    page_hashes, referer_hashes = (each(n, -(2**63), 2**63 - 1) for n in (page, referer))
    widths = np.array([0, 340, 1087, 1368, 1368, 1368, 1638, 1638, 1750, 1917, 1996])[traits % 11]
    is_mobile = traits % 17 == 0
    phones = pa.array(["iPad"] * 20 + ["iPhone"] * 6 + [f"Phone {n}" for n in range(14)])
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
        "UserID": identities,
        "ClientIP": each(visitors // 2, -(2**31), 2**31).astype(np.int32),
        "RegionID": dice.popular(9000, visitors.max() + 1)[visitors].astype(np.int32),
        "URLHash": np.where(page == 0, PAGE_HASH, page_hashes),
        "RefererHash": np.where(referer < 3, REFERER_HASH, referer_hashes) * has_referer,
        "MobilePhoneModel": _rows_of(phones, traits % len(phones), ~is_mobile),
        **{name: values.astype(np.int16) for name, values in small.items()},
        **_text_columns(dice, rows, page, referer, has_referer, has_search),
    }
    return pa.table(columns | _other_columns(dice, rows, traits, times))
