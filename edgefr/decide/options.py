"""The options of one transaction."""

from __future__ import annotations

import numbers
import re
from dataclasses import dataclass

from edgefr.core.bands import Bands
from edgefr.core.errors import InputError
from edgefr.core.results import Outcome
from edgefr.core.settings import MAX_DEADLINE
from edgefr.explain.regions import MAX_BANDS

MAX_LABEL = 200
EXPLAIN = ("flagged", "always", "never")


@dataclass(frozen=True)
class TransactionOptions:
    """What the caller chooses for one transaction."""

    deadline: float
    explain: str
    bands: Bands
    label: str
    where: int = 0  # for how many bands the explanation maps where they matter

    def __post_init__(self) -> None:
        if not isinstance(self.where, int) or not 0 <= self.where <= MAX_BANDS:
            raise InputError(f"expected where to be from 0 to {MAX_BANDS} bands, got {self.where!r}")
        if not isinstance(self.deadline, float | numbers.Real) or not 0 < self.deadline <= MAX_DEADLINE:
            raise InputError(f"expected a deadline over 0 and up to {MAX_DEADLINE:g} seconds, got {self.deadline!r}")
        if self.explain not in EXPLAIN:
            raise InputError(f"expected explain to be one of {', '.join(EXPLAIN)}, got {self.explain!r}")
        label = self.label
        if (
            not isinstance(label, str)
            or len(label) > MAX_LABEL
            or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", label)
        ):
            raise InputError(f"expected a label of one line of text, up to {MAX_LABEL} characters")

    def explains(self, outcome: Outcome) -> bool:
        if self.explain == "always":
            return outcome is not Outcome.ERROR
        return self.explain == "flagged" and outcome.flagged
