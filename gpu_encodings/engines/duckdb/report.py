"""What runs where, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_encodings.engines.duckdb.session import Session
from gpu_encodings.engines.duckdb.trees import Declined, Foreign, Tree


class Note(NamedTuple):
    what: str
    exprs: Sequence[Tree | str] = ()  # Printing them is a call to DuckDB, so it waits.
    reason: Declined | None = None  # Why it runs in DuckDB.
    breaks_strict: bool = False

    def text(self, session: Session) -> str:
        shown = (each if isinstance(each, str) else session.name(each) for each in self.exprs)
        text = f"{self.what} {', '.join(shown)}".rstrip()
        return f"{text}, because {self.reason}" if self.reason else text


@dataclass
class Section:
    """One use of a table."""

    title: str
    notes: list[Note] = field(default_factory=list)

    def here(self, what: str, *exprs: Tree | str) -> None:
        self.notes.append(Note(what, exprs))

    def finished(self, what: str, reason: Declined, *exprs: Tree) -> None:
        """DuckDB may do this even under `strict`."""
        self.notes.append(Note(what, exprs, reason))

    def declined(self, what: str, reason: Declined, *exprs: Tree) -> None:
        self.notes.append(Note(what, exprs, reason, not isinstance(reason, Foreign)))

    def lines(self, session: Session) -> list[str]:
        notes = sorted(self.notes, key=lambda note: note.reason is not None)
        places = (f"  {'DuckDB' if n.reason else 'here'}: {n.text(session)}" for n in notes)
        return [self.title, *places]
