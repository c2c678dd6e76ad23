"""Makes Polars' expressions again from the terms of its plan, which it cannot run itself.

Only functions of one row are listed. Whoever rebuilds a term must plan the result and compare,
since an option may be spelt differently here than in the plan.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import polars as pl
import pyarrow as pa

from gpu_encodings.engines.polars.expressions.values import Declined
from gpu_encodings.engines.polars.reading.terms import Misfit, Term


def _named(namespace: str, methods: str) -> dict[str, tuple[str, ...]]:
    """Methods without options, which the plan names in camel case."""
    return {name.title().replace("_", ""): (f"{namespace}{name}",) for name in methods.split()}


# The method that takes a term's operands, and then the keyword for each of its options.
_METHODS: dict[str, tuple[str, ...]] = {
    **_named("str.", "starts_with ends_with len_chars len_bytes head tail reverse escape_regex"),
    **_named("str.", "strip_chars strip_chars_start strip_chars_end strip_prefix strip_suffix"),
    **_named("str.", "extract_all json_path_match"),
    "Contains": ("str.contains", "literal", "strict"),
    "ContainsAny": ("str.contains_any", "ascii_case_insensitive"),
    "CountMatches": ("str.count_matches", "literal"),
    "Extract": ("str.extract", "group_index"),
    "Find": ("str.find", "literal", "strict"),
    "Lowercase": ("str.to_lowercase",),
    "Uppercase": ("str.to_uppercase",),
    "Titlecase": ("str.to_titlecase",),
    "PadStart": ("str.pad_start", "fill_char"),
    "PadEnd": ("str.pad_end", "fill_char"),
    "ReplaceMany": ("str.replace_many", "ascii_case_insensitive", "leftmost"),
    "Split": ("str.split", "inclusive"),
    "SplitExact": ("str.split_exact", "n", "inclusive"),
    "SplitN": ("str.splitn", "n"),
    "StringSlice": ("str.slice",),
    "ToDecimal": ("str.to_decimal", "scale"),
    "ZFill": ("str.zfill",),
    "ListFunction.Contains": ("list.contains", "nulls_equal"),
    "ListFunction.Get": ("list.get", "null_on_oob"),
    "ListFunction.Join": ("list.join", "ignore_nulls"),
    "ListFunction.Length": ("list.len",),
    "StructFunction.FieldByName": ("struct.field", "name"),
    **_named("dt.", "millennium century year iso_year is_leap_year quarter month week day"),
    **_named("dt.", "ordinal_day days_in_month hour minute second millisecond microsecond"),
    **_named("dt.", "nanosecond date time month_start month_end truncate round offset_by"),
    **{
        f"Total{unit.title()}": (f"dt.total_{unit}", "fractional")
        for unit in ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds")
    },
    "CastTimeUnit": ("dt.cast_time_unit", "time_unit"),
    "Combine": ("dt.combine", "time_unit"),
    "ConvertTimeZone": ("dt.convert_time_zone", "time_zone"),
    "TimeStamp": ("dt.timestamp", "time_unit"),
    "ToString": ("dt.to_string", "format"),
    "WeekDay": ("dt.weekday",),
    **{
        name: (name,)
        for names in (
            "sin cos tan cot arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh",
            "degrees radians sqrt cbrt pow exp log log1p floor ceil sign abs fill_null replace",
        )
        for name in names.split()
    },
    **_named("", "is_null is_not_null is_nan is_not_nan is_finite is_infinite"),
    "hash": ("hash", "seed"),
    "negate": ("neg",),
    "round": ("round", "decimals", "mode"),
    "round_sig_figs": ("round_sig_figs", "digits"),
    "truncate": ("truncate", "decimals"),
    "CountOnes": ("bitwise_count_ones",),
    "IsBetween": ("is_between", "closed"),
    "IsClose": ("is_close", "abs_tol", "rel_tol", "nans_equal"),
    "IsIn": ("is_in", "nulls_equal"),
    **{"Plus": ("add",), "Minus": ("sub",), "Multiply": ("mul",), "Modulus": ("mod",)},
    **{"TrueDivide": ("truediv",), "FloorDivide": ("floordiv",)},
    **{"Eq": ("eq",), "NotEq": ("ne",), "Lt": ("lt",), "LtEq": ("le",), "Gt": ("gt",)},
    **{"GtEq": ("ge",), "And": ("and_",), "Or": ("or_",), "Xor": ("xor",), "Not": ("not_",)},
}
_DURATION_PARTS = "weeks days hours minutes seconds milliseconds microseconds nanoseconds"


def literal(term: Term) -> pl.Expr:
    (value,) = term.options
    if isinstance(value, list):
        value = [each.as_py() if isinstance(each, pa.Scalar) else each for each in value]
    return pl.lit(value.as_py() if isinstance(value, pa.Scalar) else value, term.dtype)


def function(term: Term, args: Sequence[pl.Expr]) -> pl.Expr:
    """The term's function, of other operands."""
    if term.name not in _METHODS:
        return _irregular(term, args)
    path, *keywords = _METHODS[term.name]
    method: Callable[..., pl.Expr] = operator.attrgetter(path)(args[0])
    return method(*args[1:], **dict(zip(keywords, term.options, strict=True)))


def _irregular(term: Term, args: Sequence[Any]) -> pl.Expr:
    first: pl.Expr = args[0]
    spelling: tuple[Any, ...] = term.name, *term.options
    match spelling:
        case "Cast", mode:
            is_strict, wraps = mode is Misfit.RAISES, mode is Misfit.WRAPS
            return first.cast(term.dtype, strict=is_strict, wrap_numerical=wraps)
        case ("Ternary",):
            return pl.when(first).then(args[1]).otherwise(args[2])
        case ("coalesce" | "min_horizontal" | "max_horizontal",):
            return getattr(pl, term.name)(*args)
        case "sum_horizontal" | "mean_horizontal", ignore_nulls:
            return getattr(pl, term.name)(*args, ignore_nulls=ignore_nulls)
        case ("atan2",):
            return pl.arctan2(*args)
        case "clip", has_lower, has_upper:
            return first.clip(args[1] if has_lower else None, args[-1] if has_upper else None)
        case ("replace_strict",):
            default = {"default": args[3]} if args[3:] else {}
            return first.replace_strict(args[1], args[2], **default)
        case "ConcatHorizontal", separator, ignore_nulls:
            return pl.concat_str(args, separator=separator, ignore_nulls=ignore_nulls)
        case "Format", text, places:
            pieces = [
                text.encode()[a:b] for a, b in zip([0, *places], [*places, None], strict=True)
            ]
            return pl.format(reduce(lambda a, b: a + b"{}" + b, pieces).decode(), *args)
        case "Replace", -1, is_literal:
            return first.str.replace_all(args[1], args[2], literal=is_literal)
        case "Replace", count, is_literal:
            return first.str.replace(args[1], args[2], literal=is_literal, n=count)
        case "Normalize", form:
            return first.str.normalize(form.upper())
        case ("HexEncode" | "Base64Encode",):
            return first.str.encode("hex" if term.name == "HexEncode" else "base64")
        case "ToInteger", strict:
            return first.str.to_integer(base=args[1], dtype=term.dtype, strict=strict)
        # Without a format, Polars takes one from the first row.
        case "Strptime", str(pattern), strict, exact, cache:
            options = {"strict": strict, "exact": exact, "cache": cache, "ambiguous": args[1]}
            return first.str.strptime(term.dtype, pattern, **options)
        case "ReplaceTimeZone", zone, non_existent:
            return first.dt.replace_time_zone(zone, ambiguous=args[1], non_existent=non_existent)
        case "DatetimeFunction", unit, zone:
            return pl.datetime(*args[:-1], time_unit=unit, time_zone=zone, ambiguous=args[-1])
        case "Duration", unit:
            parts = dict(zip(_DURATION_PARTS.split(), args, strict=True))
            return pl.duration(**parts, time_unit=unit)
    raise Declined(f"{term.name} is not supported")
