"""Where a verdict is made: plain scores and settings go in, and no picture, model or clock.

Every test is written so that NaN fails it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

from edgefr.core.results import Outcome
from edgefr.core.settings import DecisionSettings

_CROWDED_KEPT = 32  # the latest crowded frames, of which one may be explained


class Thresholds(NamedTuple):
    match: float
    attack: float
    refer_margin: float  # a match score this close under its threshold is referred


class Standing(NamedTuple):
    """What a search adds: the thresholds for the gallery's size, and how near the second candidate comes."""

    threshold: float  # in place of the match threshold
    rival_threshold: float  # at which the second candidate may be the traveller too
    supported: bool  # whether any data backs the threshold for a gallery this large
    runner_up: Any  # the second candidate's match score, or an array of them

    def has_rival(self, match: Any, margin: float) -> Any:
        """Whether the second candidate matches too, or is within `margin` of the first. It also takes arrays."""
        clear = (self.runner_up < self.rival_threshold) & (self.runner_up < match - margin)
        return clear ^ True


class Moment(NamedTuple):
    """A point in a transaction, by its clock and by its count of frames."""

    seconds: float  # since the first frame
    frames: int  # seen so far


@dataclass(frozen=True)
class FrameScores:
    """What the rules know of one frame that shows a face of good quality in the zone."""

    moment: Moment
    match: float  # against the reference
    attack: float
    continuity: float = 1  # its match against the usable frames before it
    crowded: bool = False  # a second face of similar size is in the zone


class Verdict(NamedTuple):
    outcome: Outcome
    reasons: tuple[str, ...] = ()


class Evidence:
    """The scores that one transaction has collected, and the verdict that follows from them."""

    def __init__(self, thresholds: Thresholds, settings: DecisionSettings) -> None:
        self.thresholds, self._settings = thresholds, settings
        self._one_to_one = thresholds  # a search raises `thresholds`, but frames are compared with each other as ever
        self._standing: Standing | None = None  # of a search
        self.usable: list[FrameScores] = []  # those that may count towards `accept`
        self.stranger: FrameScores | None = None  # the frame in which the person changed
        self.crowded: deque[FrameScores] = deque(maxlen=_CROWDED_KEPT)
        self.count = 0  # of all three kinds, whose attack evidence counts
        self._attacks = 0.0  # summed over those
        self._run_start = 0  # the index in `usable` since which the face has stayed in view

    def add(self, frame: FrameScores) -> bool:
        """Returns whether the frame is usable."""
        self.count, self._attacks = self.count + 1, self._attacks + frame.attack
        if frame.crowded:  # the followed "face" may be a hand, so it proves no change of person either
            self.crowded.append(frame)
            return False
        if not frame.continuity >= self._one_to_one.match:
            self.stranger = frame
            return False
        if self.usable and not self._follows(frame.moment, self.usable[-1].moment):
            self._run_start = len(self.usable)
        self.usable.append(frame)
        return True

    def revise(self, index: int, attack: float) -> None:
        """Gives a usable frame the attack score of a closer check."""
        self._attacks += attack - self.usable[index].attack
        self.usable[index] = replace(self.usable[index], attack=attack)

    def rank(self, standing: Standing, match_of: Callable[[Moment], float] | None) -> None:
        """Takes the result of a search. If its best candidate is new, `match_of` scores each frame against it."""
        plain, self._standing = self._one_to_one, standing
        # Whoever would be referred or accepted against that one reference is not rejected among many.
        margin = plain.refer_margin + standing.threshold - plain.match
        self.thresholds = plain._replace(match=standing.threshold, refer_margin=margin)
        if match_of is not None:
            self.usable[:] = [replace(frame, match=match_of(frame.moment)) for frame in self.usable]
            self.stranger = self.stranger and replace(self.stranger, match=match_of(self.stranger.moment))

    @property
    def match_score(self) -> float | None:
        return fmean(frame.match for frame in self.usable) if self.usable else None

    @property
    def attack_score(self) -> float | None:
        """Crowded frames may raise it, and never lower it."""
        if not self.count:
            return None
        overall, usable = self._attacks / self.count, fmean(frame.attack for frame in self.usable) if self.usable else 0
        return usable if usable > overall else overall

    @property
    def attacked(self) -> bool:
        score = self.attack_score
        return score is not None and not score < self.thresholds.attack

    def latest_run(self, now: Moment) -> list[FrameScores]:
        """The usable frames since the face was last out of view. There are none once the last is stale."""
        return self.usable[self._run_start :] if self.usable and self._is_fresh(self.usable[-1].moment, now) else []

    def verdict(self, now: Moment, final: bool) -> Verdict | None:
        """`None` while more frames are needed. With `final`, that means there were too few, or only stale ones."""
        thresholds, settings, match = self.thresholds, self._settings, self.match_score
        if self.stranger is not None:
            return Verdict(Outcome.REFER, ("suspected_attack",) * self.attacked + ("change_of_person",))
        if self.attacked:
            return (
                Verdict(Outcome.REFER, ("suspected_attack",)) if final or self.count >= settings.earliest_flag else None
            )
        if match is None or len(self.usable) < self._frames_needed(final):
            return None
        doubt = self._doubt_about_search(match)
        if match >= thresholds.match and doubt is None:
            return self._verdict_when_means_pass(now, final)
        if not final and len(self.usable) < settings.earliest_flag:
            return None
        if doubt is not None:
            return Verdict(Outcome.REFER, (doubt,))
        if match >= thresholds.match - thresholds.refer_margin:
            return Verdict(Outcome.REFER, ("close_to_threshold",))
        return Verdict(Outcome.REJECT, ("different_person" if self._standing is None else "not_enrolled",))

    def _doubt_about_search(self, match: float) -> str | None:
        """The reason to leave a search to an officer, however well its best candidate matches."""
        if (standing := self._standing) is None:
            return None
        if not standing.supported:
            return "gallery_too_large"
        rivalled = match >= standing.rival_threshold and standing.has_rival(match, self._one_to_one.refer_margin)
        return "close_candidates" if rivalled else None

    def _verdict_when_means_pass(self, now: Moment, final: bool) -> Verdict | None:
        """Earlier frames count in the means, but only the latest run can open the gate."""
        thresholds, run = self.thresholds, self.latest_run(now)
        if len(run) < self._frames_needed(final):
            return None
        passing = [frame for frame in run if frame.match >= thresholds.match and frame.attack < thresholds.attack]
        if len(passing) >= self._settings.passing_frames and self._is_fresh(passing[-1].moment, now):
            return Verdict(Outcome.ACCEPT) if final or passing[-1].moment.frames == now.frames else None
        if final or len(run) >= self._settings.earliest_flag:
            return Verdict(Outcome.REFER, ("too_few_passing_frames",))
        return None

    def typical(self) -> FrameScores | None:
        """The frame to explain: the one whose deciding score is nearest the mean."""
        attack, match = self.attack_score, self.match_score
        if attack is not None and self.attacked:
            frames = filter(None, (*self.usable, *self.crowded, self.stranger))
            return min(frames, key=lambda frame: abs(frame.attack - attack))
        if match is None:
            return None
        # After a change of person, an officer needs to see whichever of the two is not the holder.
        if self.stranger is not None and self.stranger.match < match:
            return self.stranger
        return min(self.usable, key=lambda frame: abs(frame.match - match))

    def _frames_needed(self, final: bool) -> int:
        return self._settings.passing_frames if final else self._settings.earliest_accept

    def _is_fresh(self, moment: Moment, now: Moment) -> bool:
        """Whether a frame of that moment still says who stands at the gate."""
        seconds, frames = now.seconds - moment.seconds, now.frames - moment.frames
        return seconds <= self._settings.fresh_seconds and frames <= self._settings.fresh_frames

    def _follows(self, moment: Moment, earlier: Moment) -> bool:
        """Whether a face can be taken to have stayed since `earlier`. A slow camera's next frame gets more time."""
        if moment.frames == earlier.frames + 1:
            return moment.seconds - earlier.seconds <= self._settings.stalled_seconds
        return self._is_fresh(earlier, moment)
