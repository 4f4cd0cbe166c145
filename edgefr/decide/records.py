"""What a transaction knows of each frame, and the runs that those frames form."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from edgefr.core.results import Analysis
from edgefr.core.settings import DecisionSettings
from edgefr.presence.sighting import Sighting


class Moment(NamedTuple):
    """A point in a transaction, by its clock and by its count of frames."""

    seconds: float  # since the first frame
    frames: int  # seen so far
    machine_time: float = 0  # the same point by `time.monotonic`, which no timestamp can hold back


def is_fresh(moment: Moment, now: Moment, settings: DecisionSettings) -> bool:
    """Whether a frame of that moment still says who stands at the gate."""
    recent = now.seconds - moment.seconds <= settings.fresh_seconds
    return recent and now.frames - moment.frames <= settings.fresh_frames


def has_stayed(seen: Moment, now: Moment, settings: DecisionSettings) -> bool:
    """Whether a face that was last `seen` can be taken to have stayed in view. A slow camera gets more time."""
    if now.frames <= seen.frames + 1:
        return now.seconds - seen.seconds <= settings.stalled_seconds
    return is_fresh(seen, now, settings)


class Role(enum.Enum):
    """What a frame can count for."""

    USABLE = "a good face, alone: only these count towards an accept"
    CROWDED = "a good face with a second in view: it counts only towards an attack"
    CROWDED_AND_POOR = "a poor face with a second in view: its scores count for nothing"
    OTHER_PERSON = "a good face, alone, that is not the one of the run's earlier frames"


class SecondFace(NamedTuple):
    """What has lately been seen of a second face in the capture zone."""

    last_seen: Moment
    sightings: int


class Picture(NamedTuple):
    """What is kept of a frame's pixels, for the whole attack check and for an officer. The rules never read it."""

    analysis: Analysis
    scene: np.ndarray | None  # the whole frame, reduced, if an officer may need it


@dataclass(frozen=True)
class FrameRecord:
    """One frame that shows a face in the capture zone."""

    moment: Moment
    run: int
    role: Role
    match: float  # against the reference. A search has none, and scores copies against its best candidate
    quick_attack: float  # by the models that every frame gets
    whole_attack: float | None = None  # by the whole attack check, once this frame itself has had it
    second_face: SecondFace | None = None  # until its last sighting is stale
    sighting: Sighting = Sighting.NOTHING_YET  # of a usable frame: what it shows of the traveller's presence
    picture: Picture = field(default=Picture(Analysis("", ""), None), repr=False, compare=False)

    @property
    def crowded(self) -> bool:
        """Whether a second face counts as in view, even if it was missed in this frame."""
        return self.role in (Role.CROWDED, Role.CROWDED_AND_POOR)

    @property
    def checked(self) -> bool:
        return self.whole_attack is not None

    @property
    def attack(self) -> float:
        """The best attack score that is known of it."""
        return self.quick_attack if self.whole_attack is None else self.whole_attack


@dataclass(frozen=True)
class Run:
    """The records of one face that has stayed in view. Its usable frames all come before any crowded one."""

    records: tuple[FrameRecord, ...] = ()

    @classmethod
    def oldest(cls, records: Sequence[FrameRecord]) -> Run:
        return cls(tuple(record for record in records if record.run == records[0].run))

    @cached_property
    def usable(self) -> list[FrameRecord]:
        return [record for record in self.records if record.role is Role.USABLE]

    @cached_property
    def scored(self) -> list[FrameRecord]:
        """The frames whose attack scores count."""
        return [record for record in self.records if record.role is not Role.CROWDED_AND_POOR]

    @property
    def other_person(self) -> FrameRecord | None:
        return next((record for record in self.records if record.role is Role.OTHER_PERSON), None)

    @property
    def ends_alone(self) -> bool:
        """Whether its latest frame is usable, and so shows no second face."""
        return bool(self.records) and self.records[-1].role is Role.USABLE

    @property
    def match_score(self) -> float | None:
        return fmean(record.match for record in self.usable) if self.usable else None

    @property
    def checked_count(self) -> int:
        return sum(record.checked for record in self.scored)

    @property
    def attack_score(self) -> float | None:
        """The mean over the frames that have had the whole check."""
        return self._mean_attack(lambda record: record.checked)

    @property
    def expected_attack_score(self) -> float | None:
        """The mean over all frames, with the quick score where there is no whole one."""
        return self._mean_attack(lambda record: True)

    def mean_embedding(self) -> np.ndarray | None:
        """The mean over the usable frames, whose product with a reference is the match score."""
        embeddings = [record.picture.analysis.embedding for record in self.usable]
        return np.array(embeddings).mean(axis=0) if embeddings else None

    def _mean_attack(self, counts: Callable[[FrameRecord], bool]) -> float | None:
        """Frames that are not usable may raise the mean, and never lower it."""
        scored = [record.attack for record in self.scored if counts(record)]
        usable = [record.attack for record in self.usable if counts(record)]
        if not scored:
            return None
        overall = fmean(scored)
        return fmean(usable) if usable and fmean(usable) > overall else overall
