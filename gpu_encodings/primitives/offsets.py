"""From a count for each tile to the offset of each tile's output."""

from __future__ import annotations

import numpy as np

from gpu_encodings.cuda.source import Primitive
from gpu_encodings.primitives.launch import Pass

_SCAN = Primitive("scan_counts", "primitives/offsets.cuh", "ScanCounts")
_GROUP_TILES = 256


class Offsets:
    def __init__(self, current: Pass) -> None:
        self._groups = current.tiles // _GROUP_TILES + 1
        self._buffer = current.empty(current.tiles + self._groups, np.uint64)
        self.words = self._buffer.address, self._buffer.address + 8 * current.tiles

    def scan(self, current: Pass) -> int:
        """Scans the counts, and waits for their total."""
        mailbox = current.mailbox
        arguments = *self.words, current.tiles, mailbox.ticket.address, mailbox.results_address
        current.launch_threads(_SCAN, 32 * self._groups, *arguments)
        current.runtime.synchronize()
        return int(mailbox.results[:8].view(np.uint64)[0])
