"""Follows the traveller's face from frame to frame, and says what they should do."""

from __future__ import annotations

from collections import Counter

import numpy as np

from edgefr.core.results import Analysis, Face, Prompt
from edgefr.core.settings import QualitySettings
from edgefr.engine.quality import prompt_for
from edgefr.media.frames import Frame

_UNSEEN_SECONDS = 1.5  # with no face in good light for this long, the traveller is taken to stand too far away
_LARGE_FACE = 0.4  # of the frame's width


class Guide:
    def __init__(self, limits: QualitySettings) -> None:
        self.prompt = Prompt.LOOK_AT_CAMERA
        self.face: Face | None = None  # in the latest new frame
        self.anchor: tuple[float, float] | None = None  # where the traveller's face last was
        self.problems: Counter[str] = Counter()  # how many frames had each
        self.wants_head_turn = False
        self._limits = limits
        self._face_prompt = Prompt.LOOK_AT_CAMERA
        self._face_seen = 0.0  # when a face was last in view, by the transaction's clock

    @property
    def face_in_zone(self) -> bool:
        return self.face is not None and self.face.place == "in_zone"

    def take(self, analysis: Analysis, crowded: bool) -> None:
        """Takes a new frame's result. It is `crowded` while a second face counts as in view."""
        self.face = analysis.face
        if self.face is not None and self.face_in_zone:
            self.anchor = self.face.centre
        else:
            self.wants_head_turn = False
        self.problems.update(analysis.quality.problems if analysis.quality else ["no_face"])
        if crowded:
            self.problems["second_face"] += 1
        self._face_prompt = Prompt.ONE_PERSON if crowded else prompt_for(analysis.quality)

    def ask_for_head_turn(self) -> None:
        """Until the face leaves the zone, and unless something else has to be put right first."""
        self.wants_head_turn = True
        if self.prompt is Prompt.KEEP_LOOKING:
            self.prompt = Prompt.TURN_HEAD

    def ask_for_room(self, frame: Frame) -> None:
        """The scene is hidden, and a face this large may be why."""
        if self.prompt is Prompt.KEEP_LOOKING and self.face and self.face.box[2] > _LARGE_FACE * frame.width:
            self.prompt = Prompt.STEP_BACK

    def choose_prompt(self, frame: Frame, seconds: float) -> None:
        """The detector misses a very dark or distant face, so with no face the likelier cause is named."""
        if self.face is not None:
            self.prompt = self._face_prompt
            self._face_seen = seconds
        elif _central_brightness(frame) < 2 * self._limits.min_brightness:
            self.prompt = Prompt.MORE_LIGHT
        else:
            unseen = seconds - self._face_seen > _UNSEEN_SECONDS
            self.prompt = Prompt.MOVE_CLOSER if unseen else Prompt.LOOK_AT_CAMERA


def _central_brightness(frame: Frame) -> float:
    """The median level of a few pixels in the middle of a frame."""
    rows, columns = (np.linspace(0.3 * side, 0.7 * side, 9, dtype=np.intp) for side in (frame.height, frame.width))
    return float(np.median(frame.read(frame.layout.brightness_offsets(rows[:, None], columns))))
