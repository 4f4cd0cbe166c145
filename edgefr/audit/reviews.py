"""The rules of an officer's review. The latest review of a decision is the one in force."""

from __future__ import annotations

import re
from typing import Any

from edgefr.core.errors import InputError

MAX_NAME, MAX_NOTE = 100, 2000


class ReviewConflictError(InputError):
    """A review that does not name the one in force. `review` is that one, or `None` if there is none."""

    def __init__(self, message: str = "", review: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.review = review


def checked_name(officer: object) -> str:
    name = officer.strip() if isinstance(officer, str) else ""
    if not re.fullmatch(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_NAME}}}", name):
        raise InputError(f"officer: expected a name of one line, with 1 to {MAX_NAME} characters")
    return name


def checked_review(outcome: str, officer: object, note: object) -> dict[str, Any]:
    if outcome not in ("accept", "reject"):
        raise InputError(f"expected a review's outcome to be accept or reject, got {outcome!r}")
    if not isinstance(note, str) or not re.fullmatch(rf"[^\ud800-\udfff]{{1,{MAX_NOTE}}}", note.strip()):
        raise InputError(f"note: expected text of 1 to {MAX_NOTE} characters")
    return {"outcome": str(outcome), "officer": checked_name(officer), "note": note.strip()}


def check_supersedes(reviews: list[dict[str, Any]], supersedes: int | None) -> None:
    """Refuses a review whose officer has not seen the one in force."""
    if not reviews:
        if supersedes is not None:
            raise ReviewConflictError("this decision has no review to supersede")
    elif supersedes != (last := reviews[-1])["id"]:
        raise ReviewConflictError(
            f"{last['officer']} has recorded {last['outcome']} already: to replace that, give supersedes={last['id']}",
            last,
        )
