"""What the GPU path is meant to reach on an H100, and the table that holds measured rows against it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bench.timing import Row, number


@dataclass(frozen=True)
class Target:
    benchmark: str
    work: str  # how its rows' names begin; each backend adds its own ending
    ratio: float  # the least speed-up over the row's alternative
    most_ms: float | None = None

    @property
    def pattern(self) -> str:
        return rf"^{re.escape(self.work)}(, [\w-]+ on a GPU)?$"

    def rows_in(self, rows: Sequence[Row]) -> list[Row]:
        return [row for row in rows if re.search(self.pattern, row.work)]

    def is_met_by(self, row: Row) -> bool:
        return row.peer_p50 >= self.ratio * row.p50 and (self.most_ms is None or row.p50 <= self.most_ms)

    def __str__(self) -> str:
        return f"{self.most_ms} ms, and {self.ratio}×" if self.most_ms else f"{self.ratio}×"


# The most important first.
TARGETS = (
    Target("masking", "All bands of a pair, width 8", 6),
    Target("masking", "All bands of a pair, width 1", 10),
    Target("frames", "Frame, 640×480, Python", 2, most_ms=0.6),
    Target("ir100", "Explain, IR-100, width 8, two crops, Python", 30),
    Target("lmfd", "LMFD-PAD at the released size, Python", 8),
)


def table(rows: Sequence[Row]) -> str:
    """A Markdown table with a line for each row that has a target, and for each target that has no row."""
    lines = ["| Work | p50 | Alternative | Its p50 | Ratio | Target | Result |", "|---|--:|---|--:|--:|---|---|"]
    for target in TARGETS:
        for row in target.rows_in(rows):
            ours, theirs = (f"{number(value)} {row.unit}" for value in (row.p50, row.peer_p50))
            cells = [row.work, ours, row.peer, theirs, f"{row.peer_p50 / row.p50:.1f}×", str(target)]
            lines.append(f"| {' | '.join(cells)} | {'met' if target.is_met_by(row) else 'missed'} |")
        if not target.rows_in(rows):
            lines.append(f"| {target.work} | | | | | {target} | not measured |")
    return "\n".join(lines)
