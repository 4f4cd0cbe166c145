"""Follows one camera's frames, and says of each usable one what it shows of the traveller's presence."""

from __future__ import annotations

import math
from collections import deque

from edgefr.core.results import Analysis
from edgefr.presence.empty_scene import EmptyScene
from edgefr.presence.glance import LEAST_SIDE, Glance, Shift
from edgefr.presence.head_turn import has_turned, nose_offset
from edgefr.presence.learning import SceneLearner
from edgefr.presence.movement import MovementSeeker, Seen
from edgefr.presence.sighting import Sighting

_GONE_SECONDS = 1.0  # a face that was in the zone so recently may only be looking down
_GONE_FRAMES = 30  # the same, for frames that come all at once
_TURN_SECONDS = 3.0  # that a turn may take, and for which it counts
_TURN_FRAMES = 400  # the same, for a source whose clock stands still


class Witness:
    """It learns the scene from frames with nobody in the capture zone.

    Attributes:
        scene: The empty scene, once it is known.
    """

    def __init__(self) -> None:
        self.scene: EmptyScene | None = None
        self._learner = SceneLearner()
        self._latest: tuple[Analysis, float] | None = None  # the latest new frame, and its glance's scale
        self._occupied_at = -math.inf  # when a face was last in the zone
        self._vacant_frames = 0  # since then
        self._run: int | None = None
        self._movement = MovementSeeker()
        self._noses: deque[tuple[float, float]] = deque(maxlen=_TURN_FRAMES)  # times and offsets
        self._shift: Shift | None = None  # at which the latest frame showed the scene

    def take(self, analysis: Analysis, frame_side: int, seconds: float) -> None:
        """Takes every new frame, with the length of its long side."""
        assert analysis.glance is not None
        self._latest = analysis, max(analysis.glance.shape) / frame_side
        self.take_again(seconds)

    def take_again(self, seconds: float) -> None:
        """The latest frame has been repeated, as an encoder does with an empty scene."""
        if self.scene is not None or self._latest is None:
            return
        analysis, _ = self._latest
        if analysis.face is not None and analysis.face.place == "in_zone":
            self._occupied_at = seconds
            self._vacant_frames = 0
            self._learner.forget()
            return
        self._vacant_frames += 1
        gone = seconds - self._occupied_at > _GONE_SECONDS or self._vacant_frames > _GONE_FRAMES
        if gone and (glance := self._glance()):
            self.scene = self._learner.take(glance, analysis.bystanders, seconds)

    def sight(self, run: int, seconds: float) -> Sighting:
        """Judges the latest frame, which is a usable one of `run`. No run's frames speak for another's."""
        assert self._latest is not None and self._latest[0].face is not None
        face, glance = self._latest[0].face, self._glance()
        if run != self._run:
            self._run = run
            self._movement = MovementSeeker()
            self._noses.clear()
        if glance is None:
            sighting = Sighting.TOO_PLAIN if self.scene is None else Sighting.SCENE_HIDDEN
        else:
            sighting = self._sight_surroundings(Seen(seconds, glance, face))
        if sighting is Sighting.SCENE_HIDDEN:
            self._noses.clear()
            return sighting
        self._noses.append((seconds, nose_offset(face)))
        if sighting.proof is None and has_turned([nose for at, nose in self._noses if seconds - at <= _TURN_SECONDS]):
            return Sighting.HEAD_TURN
        return sighting

    def _glance(self) -> Glance | None:
        assert self._latest is not None
        analysis, scale = self._latest
        assert analysis.glance is not None
        return Glance(analysis.glance, scale) if min(analysis.glance.shape) >= LEAST_SIDE else None

    def _sight_surroundings(self, seen: Seen) -> Sighting:
        if self.scene is None:
            return self._movement.sight(seen)
        sighting, self._shift = self.scene.find(seen.glance, seen.face, self._shift)
        return self._movement.sight(seen) if sighting is Sighting.NOTHING_YET else sighting
