"""`tune`: searches for the policies that suit one GPU, and says what it found."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from gpu_encodings.backends import devices
from gpu_encodings.backends.gpu.backend import CudaBackend
from gpu_encodings.backends.policies.kinds import Policy
from gpu_encodings.cli.layout import count, grid, say
from gpu_encodings.cli.tuner.data import default_rows
from gpu_encodings.cli.tuner.search import Search
from gpu_encodings.cli.tuner.session import Session
from gpu_encodings.cli.tuner.timings import change
from gpu_encodings.cli.tuner.workloads import rows_named
from gpu_encodings.core.errors import DeviceError, InvalidValueError, OutOfMemoryError

_BAR = "{desc} {percentage:3.0f}%|{bar}| {n:.0f} of at most {total:.0f} s{postfix}"


def run(
    budget: float, only: Sequence[str], rows: int | None, export: str | None, device: str
) -> None:
    names = rows_named(only)
    # Without a GPU, `resolve` would advise the CPU, which cannot be tuned.
    gpus, _ = devices.driver()
    backend = None if device == "cuda" and not gpus else devices.resolve(device)
    if not isinstance(backend, CudaBackend):
        raise DeviceError("tune needs an NVIDIA GPU: the CPU has no policies")
    rows = rows or default_rows(backend.runtime.free_bytes())
    session = Session(backend, names, rows, Path(export) if export else None)
    say(f"Device: {backend.name} ({backend.runtime.model})", f"In use: {session.table}", "")
    try:
        with tqdm(desc="Tuning", total=budget, bar_format=_BAR, leave=False, disable=None) as bar:

            def report(seconds: float) -> None:
                tried = sum(len(each.tried) for each in session.searches if each.finding)
                bar.set_postfix_str(f"{tried} policies tried", refresh=False)
                bar.update(seconds - bar.n)

            session.run(budget, report)
    except MemoryError as error:
        raise OutOfMemoryError(
            f"{backend.name} has no room for jobs of {rows:,} rows: pass a smaller --rows"
        ) from error
    finally:
        if is_saved := any(each.finding for each in session.searches):
            _summarise(session, export)
    if not is_saved:
        raise InvalidValueError(
            f"no row was measured in {budget:g} s: see any warning above, or raise --budget"
        )


def _summarise(session: Session, export: str | None) -> None:
    heading = "row", "tried", "vs before", "vs untuned", "search", "policy"
    say(*grid([heading, *map(_line, session.searches)], right=(1, 2, 3)), "")
    found = [(each.finding.policy, each.in_use) for each in session.searches if each.finding]
    changed = sum(new != old for new, old in found)
    say(f"Measured {count(len(found), 'row')} and changed {changed}. Saved to {session.path}")
    if export:
        say(f"Exported to {export}")


def _line(search: Search) -> Sequence[str]:
    if search.finding is None:
        return search.row, "0", "", "", "not measured", _brief(search.in_use)
    policy, times, before, untuned = search.finding
    speedups = (f"{change(times, other).speedup:.2f}x" for other in (before, untuned))
    state = "cut short" if search.candidates else "complete"
    return search.row, str(len(search.tried)), *speedups, state, _brief(policy)


def _brief(policy: Policy) -> str:
    return ", ".join(f"{name}={value}" for name, value in vars(policy).items() if value)
