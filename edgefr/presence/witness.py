"""Follows one camera's frames, and says of each usable one what it shows of the traveller's presence."""

from __future__ import annotations

import math

from edgefr.core.results import Analysis
from edgefr.presence.empty_scene import EmptyScene
from edgefr.presence.glance import NO_SHIFT, Glance, Seen, Shift
from edgefr.presence.head_turn import TurnSeeker
from edgefr.presence.learning import SceneLearner
from edgefr.presence.movement import MovementSeeker
from edgefr.presence.sighting import Sighting

_GONE_SECONDS = 1.0  # a face that was in the zone so recently may only be looking down
_GONE_FRAMES = 30  # the same, for frames that come all at once
_SEARCH_EVERY = 4  # frames, for a scene that a knock may have moved. A search costs as much as all the rest


class Witness:
    """It learns the scene from frames with nobody in the capture zone.

    Attributes:
        scene: The empty scene, once it is known.
    """

    def __init__(self) -> None:
        self.scene: EmptyScene | None = None
        self._learner = SceneLearner()
        self._occupied_at = -math.inf  # when a face was last in the zone
        self._vacant_frames = 0  # since then
        self._run: int | None = None
        self._movement = MovementSeeker()
        self._turn = TurnSeeker()
        self._shift: Shift | None = None  # at which the latest frame showed the scene
        self._lost_frames = 0  # in a row that did not

    def take(self, analysis: Analysis, seconds: float) -> None:
        """Takes every frame, and for a repeated one, as an encoder makes of an empty scene, the one that it repeats."""
        if self.scene is not None:
            return
        if analysis.face is not None and analysis.face.place == "in_zone":
            self._occupied_at = seconds
            self._vacant_frames = 0
            self._learner.forget()
            return
        self._vacant_frames += 1
        gone = seconds - self._occupied_at > _GONE_SECONDS or self._vacant_frames > _GONE_FRAMES
        if gone and (glance := Glance.of(analysis)):
            self.scene = self._learner.take(glance, analysis.bystanders, seconds)

    def sight(self, analysis: Analysis, run: int, seconds: float) -> Sighting:
        """Judges a usable frame of `run`. No run's frames speak for another's."""
        if run != self._run:
            self._run = run
            self._movement = MovementSeeker()
            self._turn = TurnSeeker()
        if analysis.face is None or (glance := Glance.of(analysis)) is None:
            return Sighting.TOO_PLAIN if self.scene is None else Sighting.SCENE_HIDDEN
        seen = Seen(seconds, glance, analysis.face)
        sighting = self._sight_surroundings(seen)
        self._movement.keep(seen)
        if sighting is Sighting.SCENE_HIDDEN:
            self._turn = TurnSeeker()
            return sighting
        self._turn.take(seen)
        return Sighting.HEAD_TURN if sighting.proof is None and self._turn.has_turned() else sighting

    def _sight_surroundings(self, seen: Seen) -> Sighting:
        if self.scene is None:
            return self._movement.sight(seen)
        searches = self._shift is None and self._lost_frames % _SEARCH_EVERY == 0
        finding = self.scene.find(seen.glance, seen.face, None if searches else self._shift or NO_SHIFT)
        self._shift = finding.shift
        self._lost_frames = self._lost_frames + 1 if finding.shift is None else 0
        # It may be a print with a wide backdrop, whose edges PAD can miss.
        if finding.covered is not None and not self._movement.is_crowd(seen, finding.covered):
            return Sighting.NOTHING_YET
        return self._movement.sight(seen) if finding.has_traveller else finding.sighting
