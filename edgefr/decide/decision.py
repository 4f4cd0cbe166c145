"""The rules that turn a run of analysed frames into an outcome. Every test is written so that NaN fails it."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from edgefr.core.results import Analysis, Prompt, Result, TextEnum, Timings
from edgefr.engine.scores import similarity, unit
from edgefr.explain.influence import Explanation
from edgefr.explain.queue import Pending, Status

MIN_PASSING = 3  # frames that each pass both tests
EARLIEST_ACCEPT = 5  # usable frames before an accept, unless the transaction ends first
EARLIEST_FLAG = 12  # and before a flag: 0.4 s at 30 frames a second, in which a poor start can recover
FRESH_SECONDS = 1.0  # the greatest age of the last frame that an accept rests on
FRESH_FRAMES = 30  # and its greatest age in frames, for a source whose clock stands still
STALLED_SECONDS = 3.0  # after this long with no frame at all, whoever the earlier ones showed may have left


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
    label: str = ""  # the caller's own text
    id: str = field(default="", compare=False)
    timings: Timings = field(default_factory=dict, compare=False)  # summed over the frames
    pending: Pending | None = field(default=None, repr=False, compare=False)

    @property
    def explanation(self) -> Explanation | None:
        """It is made after the verdict, so reading it may wait."""
        return self.pending.get() if self.pending else None

    @property
    def explanation_status(self) -> Status | None:
        return self.pending.status if self.pending else None

    def to_dict(self, wait: bool = True) -> dict[str, Any]:
        """Without `wait`, an explanation that is not done yet is `None`."""
        if wait and self.pending:
            self.pending.get()
        status = self.explanation_status
        found = self.pending.value if self.pending and status == "done" else None
        return super().to_dict() | {"explanation": found and found.to_dict(), "explanation_status": status}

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
class Moment:
    """A point in a transaction, by its clock and by its count of frames."""

    seconds: float  # since the first frame
    frames: int  # seen so far

    def is_fresh_at(self, now: Moment) -> bool:
        """Whether a frame of this moment still says who stands at the gate."""
        return now.seconds - self.seconds <= FRESH_SECONDS and now.frames - self.frames <= FRESH_FRAMES

    def continues(self, earlier: Moment) -> bool:
        """Whether a face can be taken to have stayed since `earlier`. A slow camera's next frame gets more time."""
        is_next = self.frames == earlier.frames + 1
        return self.seconds - earlier.seconds <= STALLED_SECONDS if is_next else earlier.is_fresh_at(self)


@dataclass(frozen=True)
class Scored:
    match: float
    attack: float
    moment: Moment
    analysis: Analysis
    scene: np.ndarray | None = None  # the whole frame, reduced, if evidence is kept


Verdict = tuple[Outcome, tuple[str, ...]]


@dataclass
class Evidence:
    """The frames of good quality that one transaction has seen."""

    reference: np.ndarray  # its embedding
    limits: Limits
    count: int = 0  # with crowded ones, whose attack evidence still counts
    usable: list[Scored] = field(default_factory=list)  # those that may count towards `accept`
    stranger: Scored | None = None  # the frame in which the person changed
    _crowded: deque[Scored] = field(
        default_factory=lambda: deque(maxlen=32)
    )  # the latest, of which one may be explained
    _run_start: int = 0  # the index in `usable` since which the face has stayed in view
    _attacks: float = 0.0  # summed over `count`
    _embeddings: np.ndarray | float = 0.0  # summed over `usable`

    def add(self, analysis: Analysis, moment: Moment, scene: np.ndarray | None = None) -> None:
        quality, embedding, attack = analysis.quality, analysis.embedding, analysis.attack_score
        if quality is None or embedding is None or attack is None or quality.problems:
            return
        frame = Scored(float(similarity(self.reference, embedding)), attack, moment, analysis, scene)
        self.count, self._attacks = self.count + 1, self._attacks + attack
        if quality.crowded:  # the followed "face" may be a hand, so it proves no change of person either
            self._crowded.append(frame)
            return
        if self.usable and not similarity(unit(np.asarray(self._embeddings)), embedding) >= self.limits.match:
            self.stranger = frame
            return
        if self.usable and not moment.continues(self.usable[-1].moment):
            self._run_start = len(self.usable)
        self.usable.append(frame)
        self._embeddings = self._embeddings + embedding

    @property
    def match_score(self) -> float | None:
        return fmean(frame.match for frame in self.usable) if self.usable else None

    @property
    def attack_score(self) -> float | None:
        """Crowded frames may raise it, and never lower it."""
        usable = fmean(frame.attack for frame in self.usable) if self.usable else 0
        return float(np.maximum(self._attacks / self.count, usable)) if self.count else None

    @property
    def attacked(self) -> bool:
        score = self.attack_score
        return score is not None and not score < self.limits.attack

    def latest_run(self, now: Moment) -> list[Scored]:
        """The usable frames since the face was last out of view. There are none once the last is stale."""
        return self.usable[self._run_start :] if self.usable and self.usable[-1].moment.is_fresh_at(now) else []

    def verdict(self, now: Moment, final: bool) -> Verdict | None:
        """`None` while more frames are needed. With `final`, that means there were too few, or only stale ones."""
        limits, match = self.limits, self.match_score
        if self.stranger is not None:
            return Outcome.REFER, ("suspected_attack",) * self.attacked + ("change_of_person",)
        if self.attacked:
            return (Outcome.REFER, ("suspected_attack",)) if final or self.count >= EARLIEST_FLAG else None
        if match is None or len(self.usable) < (MIN_PASSING if final else EARLIEST_ACCEPT):
            return None
        if match >= limits.match:
            return self._verdict_when_means_pass(now, final)
        if not final and len(self.usable) < EARLIEST_FLAG:
            return None
        if match >= limits.match - limits.refer_margin:
            return Outcome.REFER, ("close_to_threshold",)
        return Outcome.REJECT, ("different_person",)

    def _verdict_when_means_pass(self, now: Moment, final: bool) -> Verdict | None:
        """Earlier frames count in the means, but only the latest run can open the gate."""
        limits, run = self.limits, self.latest_run(now)
        if len(run) < (MIN_PASSING if final else EARLIEST_ACCEPT):
            return None
        passing = [frame for frame in run if frame.match >= limits.match and frame.attack < limits.attack]
        if len(passing) >= MIN_PASSING and passing[-1].moment.is_fresh_at(now):
            return (Outcome.ACCEPT, ()) if final or passing[-1].moment.frames == now.frames else None
        return (Outcome.REFER, ("too_few_passing_frames",)) if final or len(run) >= EARLIEST_FLAG else None

    def typical(self) -> Scored | None:
        """The frame to explain: the one whose deciding score is nearest the mean."""
        attack, match = self.attack_score, self.match_score
        if attack is not None and self.attacked:
            frames = filter(None, (*self.usable, *self._crowded, self.stranger))
            return min(frames, key=lambda frame: abs(frame.attack - attack))
        if match is None:
            return None
        # After a change of person, an officer needs to see whichever of the two is not the holder.
        if self.stranger is not None and self.stranger.match < match:
            return self.stranger
        return min(self.usable, key=lambda frame: abs(frame.match - match))
