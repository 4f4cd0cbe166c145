"""What one frame shows of a traveller's presence."""

from __future__ import annotations

import enum

from edgefr.core.results import Presence


class Sighting(enum.Enum):
    SCENE = "the known scene is in its place around the traveller"
    MOVEMENT = "the face has moved against surroundings that stayed still"
    HEAD_TURN = "the head has just turned as no flat or bent picture can"
    SCENE_HIDDEN = "the scene is known, and is not there"
    TOO_PLAIN = "the surroundings have too little in them to tell"
    NOTHING_YET = "the face has not moved, or its surroundings moved too"

    @property
    def proof(self) -> Presence | None:
        """The name of the proof that it is, if it is one."""
        return _PROOFS.get(self)


_PROOFS: dict[Sighting, Presence] = {
    Sighting.SCENE: "scene",
    Sighting.MOVEMENT: "movement",
    Sighting.HEAD_TURN: "head_turn",
}
