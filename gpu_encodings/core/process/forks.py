"""What a forked child inherits and cannot use: CUDA, device memory, and other threads' locks."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from weakref import ref

from gpu_encodings.core.errors import DeviceError

T = TypeVar("T")

_LOCKS: dict[type, Callable[[], object]] = {
    type(threading.Lock()): threading.Lock,
    type(threading.RLock()): threading.RLock,
}
_has_started = False  # Whether CUDA has started, here or in a parent.
_is_inherited = False  # Whether it started in a parent, which makes it unusable here.
_is_child = False
_guarded: dict[int, ref[Any]] = {}
_held: dict[int, list[object]] = {}  # By the thread that is forking.


class Owner:
    """Something that `guard` can take, around something that has no weak references."""

    __slots__ = ("__weakref__", "owned")

    def __init__(self, owned: object) -> None:
        self.owned = owned


def guard(owner: T) -> T:
    """Keeps a forked child from freeing `owner`, which would call CUDA or wait for a lock."""
    # The callback runs no Python code, in which Ctrl-C would be lost.
    key = id(owner)
    _guarded[key] = ref(owner, partial(_guarded.pop, key))
    return owner


def note_cuda_started() -> None:
    global _has_started
    _has_started = True


def may_be_child() -> bool:
    """This module may have been imported only after the fork."""
    return _is_child or multiprocessing.parent_process() is not None


def error() -> DeviceError:
    return DeviceError(
        "CUDA cannot be used in a process that was forked after CUDA had started: start processes "
        'with multiprocessing.get_context("spawn"), or pass device="cpu"'
    )


def check() -> None:
    if _is_inherited:
        raise error()


def _owners() -> list[object]:
    return [weak() for weak in _guarded.copy().values()]


def _before() -> None:
    # The child frees the other threads' local data before any hook of ours runs there.
    _held[threading.get_ident()] = _owners()


def _in_parent() -> None:
    _held.pop(threading.get_ident(), None)


def _in_child() -> None:
    global _is_inherited, _is_child
    _is_inherited, _is_child = _has_started, True
    # A reference that is never given up outlasts even the interpreter's exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([*_held.values(), _owners()]))
    for name, module in sys.modules.copy().items():
        if module and name.partition(".")[0] == __name__.partition(".")[0]:
            _renew_locks(module, name)


def _renew_locks(holder: object, module: str) -> None:
    """Replaces the locks in a module or class, since the threads that held them are gone."""
    for name, member in list(vars(holder).items()):
        kind = type(member)
        if kind in _LOCKS:
            setattr(holder, name, _LOCKS[kind]())
        elif issubclass(kind, type) and member.__module__ == module:
            _renew_locks(member, module)


if sys.platform != "win32":
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
