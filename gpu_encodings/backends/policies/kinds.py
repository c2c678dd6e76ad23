"""A policy is how one primitive launches its kernels. It never changes an exact answer."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from numbers import Integral

from gpu_encodings.core.errors import InvalidValueError


@dataclass(frozen=True)
class Policy:
    threads: int = 128
    # At most; a small input gets fewer, so that it still spreads over the GPU.
    tiles_per_warp: int = 8
    # Registers are limited so that this many blocks fit on a multiprocessor; 0 leaves it open.
    blocks_per_sm: int = 0
    # Shared memory is padded so that no more than this many fit; 0 leaves it open. With fewer in
    # flight, the rows being written lie closer together, which suits the memory.
    max_blocks_per_sm: int = 0

    def __post_init__(self) -> None:
        name = type(self).__name__
        for setting in self.settings():
            value = getattr(self, setting)
            least = 1 if setting in ("threads", "tiles_per_warp") else 0
            is_integer = isinstance(value, Integral) and not isinstance(value, bool)
            if not (is_integer and least <= value <= 1024):
                raise InvalidValueError(
                    f"{name}.{setting} must be an integer from {least} to 1024, not {value!r}"
                )
            object.__setattr__(self, setting, int(value))
        if self.threads % 32:
            raise InvalidValueError(f"{name}.threads must be a multiple of 32, not {self.threads}")

    @classmethod
    def settings(cls) -> list[str]:
        """The fields that a policy of this type is made with."""
        return [each.name for each in fields(cls) if each.init]


@dataclass(frozen=True)
class DecodePolicy(Policy):
    """For decoding, element-wise results and take."""


@dataclass(frozen=True)
class ReducePolicy(Policy):
    """For aggregates without groups."""


@dataclass(frozen=True)
class SelectPolicy(Policy):
    """For filters that write their rows out."""

    # A tile with at most this many surviving rows is read row by row.
    sparse_rows: int = 32


@dataclass(frozen=True)
class ReduceByKeyPolicy(Policy):
    """For aggregates over runs of equal keys."""


@dataclass(frozen=True)
class GroupByPolicy(Policy):
    """For aggregates by group."""


@dataclass(frozen=True)
class JoinPolicy(Policy):
    """For building a join's table. A probe is part of the kernel that takes its rows."""


@dataclass(frozen=True)
class UntiledPolicy(Policy):
    """For kernels that read no tiles, and so are the same for every query."""

    tiles_per_warp: int = field(default=1, init=False, repr=False)


@dataclass(frozen=True)
class WindowPolicy(UntiledPolicy):
    """For numbering a window's sorted rows, and for finding and totalling their frames."""


@dataclass(frozen=True)
class ParquetPolicy(UntiledPolicy):
    """For decompressing and decoding Parquet's pages."""
