"""Packs group and sort keys into as few integer words as their bounds allow.

A key becomes digits, and digits become words in mixed radix, the first most significant. Words are
equal and sort as their keys do, with nulls last. A string that has no codes is a word of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpu_encodings.core.dtypes import BOOL, F64, I64, TEXT
from gpu_encodings.plan.lowering.dictionaries import Dictionaries
from gpu_encodings.plan.lowering.values import Value
from gpu_encodings.plan.physical import ops
from gpu_encodings.plan.physical.ops import TRUE, Op
from gpu_encodings.plan.physical.plans import Word

# A hash table keeps the word of all ones to mean an empty slot.
MAX_RADIX = 2**64 - 1


class Packed(NamedTuple):
    words: tuple[Word, ...]
    unpack: Callable[[Sequence[Op]], list[Value]]  # Ascending keys, from operations for the words.


def pack(keys: Sequence[Value], descending: Sequence[bool], dictionaries: Dictionaries) -> Packed:
    split = [_digits(key, down, dictionaries) for key, down in zip(keys, descending, strict=True)]
    words, radices = _combine([digit for digits, _ in split for digit in digits])

    def unpack(stored: Sequence[Op]) -> list[Value]:
        digits = (d for word in zip(stored, radices, strict=True) for d in _split_word(*word))
        return [restore(digits) for _, restore in split]

    return Packed(tuple(words), unpack)


def join(words: Sequence[Op]) -> list[Op]:
    """Fewer words that are equal when these are."""
    return [word.op for word in _combine([Word(op) for op in words])[0]]


def _combine(digits: Sequence[Word]) -> tuple[list[Word], list[list[int | None]]]:
    words: list[Word] = []
    radices: list[list[int | None]] = []
    for digit in digits:
        if words and words[-1].radix and digit.radix and words[-1].radix * digit.radix <= MAX_RADIX:
            shifted = ops.arithmetic("multiply", words[-1].op, ops.fixed(digit.radix))
            words[-1] = Word(ops.arithmetic("add", shifted, digit.op))
            radices[-1].append(digit.radix)
        else:
            words.append(digit)
            radices.append([digit.radix])
    return words, radices


def _split_word(word: Op, radices: Sequence[int | None]) -> list[Op]:
    digits = []
    for radix in reversed(radices[1:]):
        digits.append(ops.divide("modulo", word, ops.fixed(radix or 1)))
        word = ops.divide("quotient", word, ops.fixed(radix or 1))
    return [word, *reversed(digits)]


def _digits(
    key: Value, descending: bool, dictionaries: Dictionaries
) -> tuple[list[Word], Callable[[Iterator[Op]], Value]]:
    codes = dictionaries.codes(key.op)
    op, step = (codes, 1) if codes else _in_steps(ops.sort_key(key.op))
    low, high = op.bounds
    is_wide = op.dtype is TEXT or high - low + 1 >= MAX_RADIX
    if op.dtype is TEXT:
        parts = [op]
    else:
        parts = (
            [ops.shift_right(op, 64), ops.low_bits(op, 64)]
            if op.dtype.size > 8 and is_wide
            else [op]
        )
    digits = [part if part.dtype is TEXT else _from_zero(part, descending) for part in parts]
    # A null is one more value of a narrow key, and a digit of its own before a wide one.
    if key.valid is not TRUE:
        filler = ops.placeholder(op.dtype) if is_wide else ops.fixed(high - low + 1)
        digits = [ops.choose(key.valid, digit, filler) for digit in digits]
        digits = [ops.sort_key(ops.negate(key.valid)), *digits] if is_wide else digits

    def restore(stored: Iterator[Op]) -> Value:
        valid = TRUE
        if is_wide and key.valid is not TRUE:
            valid = ops.equal(next(stored), ops.constant(0))
        found = [next(stored) for _ in parts]
        if not is_wide and key.valid is not TRUE:
            valid = ops.less(found[0], ops.fixed(high - low + 1))
        if op.dtype is TEXT:
            return Value(key.logical, found[0], valid)
        value, *lower = (
            ops.arithmetic("add", digit, ops.fixed(part.bounds[0]))
            for digit, part in zip(found, parts, strict=True)
        )
        for digit in lower:
            value = ops.arithmetic(
                "add", ops.arithmetic("multiply", value, ops.constant(2**64)), digit
            )
        value = ops.narrow(value, op.bounds)
        value = value if step == 1 else ops.narrow(ops.times(value, step), key.op.bounds)
        return Value(key.logical, _original(key.op, value, codes, dictionaries), valid)

    return [Word(digit, descending) for digit in digits], restore


def _in_steps(op: Op) -> tuple[Op, int]:
    """A number and a constant whose product is `op`.

    A time that is truncated to days is then a count of days, which is narrow enough to be dense.
    """
    inner = _uncast(op)
    if inner.kind != "multiply" or inner.dtype.kind != "int":
        return op, 1
    factor, constant = map(_uncast, inner.args)
    is_exact = inner.dtype.holds(ops.exact_bounds("multiply", factor, constant))
    if constant.kind != "constant" or constant.detail < 1 or not is_exact:
        return op, 1
    factor, step = _in_steps(factor)
    return factor, step * constant.detail


def _uncast(op: Op) -> Op:
    """Without the casts between integers that tell nothing of its bounds."""
    while op.kind == "cast" and op.dtype.kind == op.args[0].dtype.kind == "int":
        if op.bounds != op.args[0].bounds or not op.dtype.holds(op.bounds):
            break
        op = op.args[0]
    return op


def _from_zero(op: Op, descending: bool) -> Op:
    low, high = op.bounds
    if descending:
        return ops.arithmetic("subtract", ops.fixed(high), op)
    return ops.arithmetic("subtract", op, ops.fixed(low)) if low else op


def _original(key: Op, value: Op, codes: Op | None, dictionaries: Dictionaries) -> Op:
    if codes:
        return dictionaries.values(key, value)
    if key.dtype.kind == "float":
        return ops.cast(ops.make("from_ordered", F64, ops.cast(value, I64)), key.dtype)
    return ops.less(ops.constant(0), value) if key.dtype is BOOL else value
