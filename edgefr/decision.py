"""The rules that turn a run of analysed frames into an outcome. Every test is written so that NaN fails it."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from edgefr.embed import similarity, unit
from edgefr.explain.influence import Explanation
from edgefr.results import Analysis, Prompt, Result, TextEnum

MIN_PASSING = 3  # frames that each pass both tests
EARLIEST_ACCEPT = 5  # usable frames before an accept, unless the transaction ends first
EARLIEST_FLAG = 12  # and before a flag: 0.4 s at 30 frames a second, in which a poor start can recover


class Outcome(TextEnum):
    ACCEPT = "accept"
    REJECT = "reject"
    REFER = "refer"
    RETRY = "retry"
    ERROR = "error"

    @property
    def flagged(self) -> bool:
        return self in (Outcome.REJECT, Outcome.REFER)

    @property
    def prompt(self) -> Prompt:
        """The same for `reject`, `refer` and `error`."""
        return {Outcome.ACCEPT: Prompt.PROCEED, Outcome.RETRY: Prompt.TRY_AGAIN}.get(self, Prompt.WAIT_FOR_OFFICER)


@dataclass(frozen=True)
class Decision(Result):
    outcome: Outcome
    reasons: tuple[str, ...]
    match_score: float | None  # means over the frames used; None with no such frame
    attack_score: float | None
    match_threshold: float
    attack_threshold: float
    frames_used: int
    frames_seen: int
    seconds: float
    pack: str
    backend: str
    error: str | None = None  # the cause of the outcome `error`
    fmr: float | None = None  # the false match rate at `match_score`, for a pack from `edgefr calibrate`
    explanation: Explanation | None = None

    @property
    def accepted(self) -> bool:
        return self.outcome is Outcome.ACCEPT

    @property
    def flagged(self) -> bool:
        return self.outcome.flagged


@dataclass(frozen=True)
class Limits:
    match: float
    attack: float
    refer_margin: float


@dataclass(frozen=True)
class Scored:
    match: float
    attack: float
    analysis: Analysis


Verdict = tuple[Outcome, tuple[str, ...]]


@dataclass
class Evidence:
    """The frames of good quality that one transaction has seen."""

    reference: np.ndarray  # its embedding
    limits: Limits
    frames: list[Scored] = field(default_factory=list)  # with crowded ones, whose attack evidence still counts
    usable: list[Scored] = field(default_factory=list)  # those that may count towards `accept`
    stranger: Scored | None = None  # the frame in which the person changed
    _embeddings: np.ndarray | float = 0.0  # summed over `usable`

    def add(self, analysis: Analysis) -> None:
        quality, embedding, attack = analysis.quality, analysis.embedding, analysis.attack_score
        if quality is None or embedding is None or attack is None or quality.problems:
            return
        frame = Scored(float(similarity(self.reference, embedding)), attack, analysis)
        self.frames.append(frame)
        if quality.crowded:  # the followed "face" may be a hand, so it proves no change of person either
            return
        if self.usable and not similarity(unit(np.asarray(self._embeddings)), embedding) >= self.limits.match:
            self.stranger = frame
            return
        self.usable.append(frame)
        self._embeddings = self._embeddings + embedding

    @property
    def match_score(self) -> float | None:
        return fmean(frame.match for frame in self.usable) if self.usable else None

    @property
    def attack_score(self) -> float | None:
        """Crowded frames may raise it, and never lower it."""
        means = [fmean(frame.attack for frame in frames) for frames in (self.frames, self.usable) if frames]
        return float(np.max(means)) if means else None

    @property
    def attacked(self) -> bool:
        score = self.attack_score
        return score is not None and not score < self.limits.attack

    def verdict(self, final: bool) -> Verdict | None:
        """`None` while more frames are needed. With `final`, that means there were too few."""
        limits, match = self.limits, self.match_score
        if self.stranger is not None:
            return Outcome.REFER, ("suspected_attack",) * self.attacked + ("change_of_person",)
        if self.attacked:
            return (Outcome.REFER, ("suspected_attack",)) if final or len(self.frames) >= EARLIEST_FLAG else None
        if match is None or len(self.usable) < (MIN_PASSING if final else EARLIEST_ACCEPT):
            return None
        passing = sum(frame.match >= limits.match and frame.attack < limits.attack for frame in self.usable)
        if match >= limits.match and passing >= MIN_PASSING:
            return Outcome.ACCEPT, ()
        if not final and len(self.usable) < EARLIEST_FLAG:
            return None
        if match >= limits.match:
            return Outcome.REFER, ("too_few_passing_frames",)
        if match >= limits.match - limits.refer_margin:
            return Outcome.REFER, ("close_to_threshold",)
        return Outcome.REJECT, ("different_person",)

    def typical(self) -> Analysis | None:
        """The frame to explain: the one whose deciding score is nearest the mean."""
        attack, match = self.attack_score, self.match_score
        if attack is not None and self.attacked:
            return min(self.frames, key=lambda frame: abs(frame.attack - attack)).analysis
        if match is None:
            return None
        # After a change of person, an officer needs to see whichever of the two is not the holder.
        if self.stranger is not None and self.stranger.match < match:
            return self.stranger.analysis
        return min(self.usable, key=lambda frame: abs(frame.match - match)).analysis
