"""How a transaction ended."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from edgefr.core.results import Outcome, Presence, Result, Timings
from edgefr.core.settings import DEFAULT_LANE
from edgefr.explain.influence import Explanation
from edgefr.explain.queue import QueuedExplanation, Status
from edgefr.gallery.entries import Candidate


@dataclass(frozen=True)
class Person(Result):
    """One of the two people of a transaction in which the person changed."""

    match_score: float  # against the reference
    frames: int
    picture: str  # the name of their face among the evidence: `presented` or `other`


@dataclass(frozen=True)
class Decision(Result):
    """A transaction's outcome, with the scores and the thresholds behind it."""

    outcome: Outcome
    reasons: tuple[str, ...]  # such as suspected_attack or no_face; empty for an accept
    match_score: float | None  # a cosine: the mean over the frames used, or None with no such frame
    attack_score: float | None  # from 0 (bona fide) to 1 (attack), the mean over those that had the whole check
    match_threshold: float
    attack_threshold: float
    frames_used: int
    frames_seen: int
    seconds: float  # from the first frame
    pack: str
    backend: str
    error: str | None = None  # the cause of the outcome `error`
    presence: Presence | None = None  # the latest frame's proof that it shows no picture which fills the view
    fmr: float | None = None  # the false match rate at `match_score`, for a pack from `edgefr calibrate`
    fmr_is_bound: bool = False  # the score is past all of the calibration's impostors, so `fmr` is an upper bound
    label: str = ""  # the caller's own text
    lane: str = DEFAULT_LANE
    people: tuple[Person, ...] = ()  # after a change of person: the first, and then the second
    gallery: str | None = None  # its name, if this was a search
    gallery_size: int | None = None
    subject: str | None = None  # whom the search found. Only an accept has one
    candidates: tuple[Candidate, ...] = ()  # the entries that match best, the best first, for an officer
    id: str = field(default="", compare=False)
    timings: Timings = field(default_factory=dict, compare=False)  # summed over the frames
    queued: QueuedExplanation | None = field(default=None, repr=False, compare=False)

    @property
    def explanation(self) -> Explanation | None:
        """It is made after the verdict, so reading it may wait."""
        return self.queued.get() if self.queued else None

    @property
    def explanation_status(self) -> Status | None:
        """Where the explanation stands, without waiting for it. `None` if none was asked for."""
        return self.queued.status if self.queued else None

    def to_dict(self, wait: bool = True) -> dict[str, Any]:
        """Without `wait`, an explanation that is not done yet is `None`."""
        if wait and self.queued:
            self.queued.get()
        status = self.explanation_status
        found = self.queued.value if self.queued and status == "done" else None
        return super().to_dict() | {"explanation": found and found.to_dict(), "explanation_status": status}

    @property
    def accepted(self) -> bool:
        """Whether the gate may open."""
        return self.outcome is Outcome.ACCEPT

    @property
    def flagged(self) -> bool:
        """Whether an officer should look: the outcome is `reject` or `refer`."""
        return self.outcome.flagged


def overruled(decision: Decision, outcome: Outcome, reasons: tuple[str, ...], error: str | None = None) -> Decision:
    """Returns the decision as a `retry` or an `error`, which names no subject and has no explanation."""
    return replace(
        decision,
        outcome=outcome,
        reasons=reasons,
        error=error,
        subject=None,
        candidates=() if decision.accepted else decision.candidates,
        queued=None,
    )
