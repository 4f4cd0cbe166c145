"""Finding the main face of a photo, which may be at any size and at any roll. Angles are clockwise, in degrees."""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from edgefr.backends.base import FRAME_SIDE, LARGEST_SIDE
from edgefr.core.errors import InputError, NoFaceError
from edgefr.core.results import Face
from edgefr.engine.views import detector_side
from edgefr.media.frames import Frame
from edgefr.models.manifest import Model
from edgefr.ops.scene import View

Detect = Callable[[View], Face | None]  # runs the detector on one view of the photo
DetectAll = Callable[[View], list[Face]]

PHOTO_SIMILAR_SIZE = 0.75  # higher than in a frame, so that a passport's ghost portrait is never the main one
_TAPS = 6  # enough against a print's screen and a sensor's noise; the crop itself reads every pixel
_DOUBT = 0.28  # of the way from 1 down to the detector's threshold: upright faces mostly score higher
_TURN_MARGIN = 0.015  # by which a turned face has to outscore the photo as it came
_TURNS = range(45, 360, 45)  # a face is found within half such a step of upright
_LEVEL = 3  # a measured roll under this is left as it is
_NEAR_QUARTER = 20  # a roll this near a quarter turn is levelled from that turn
_LONGEST_STEP, _STEPS = 30, 4  # in levelling a face
# The narrowest other face that is looked for, over the main one's width. A card's portrait has about 1/8.
_SMALLEST_UPRIGHT, _SMALLEST_TURNED = 1 / 14, 1 / 10
_PROFILE = 0.55  # the eyes' distance over that from the eyes to the mouth, which is about 0.9 from the front
_FOUND_FROM = 12  # a face's width in the detector's input


class _Sighting(NamedTuple):
    face: Face
    turn: float  # of the view that it was found in

    @property
    def roll(self) -> float:
        """Of the landmarks in that view: by the lines across the eyes and the mouth, and those down between them."""
        left_eye, right_eye, _, left_corner, right_corner = (complex(*point) for point in self.face.landmarks)
        across, down = (
            right_eye - left_eye + right_corner - left_corner,
            left_corner - left_eye + right_corner - right_eye,
        )
        return math.degrees(cmath.phase((across + down / 1j) * cmath.rect(1, math.radians(self.turn))))


def _centred(centre: tuple[float, float], side: int, scale: float, large: float, turn: float) -> View:
    origin = (centre[0] - side * scale / 2, centre[1] - side * scale / 2)
    return View((side, side), origin, scale, centre, large, _TAPS, turn)


def photo_views(width: int, height: int, turn: float = 0) -> Iterator[View]:
    """Views to try in order: the usual one, one for a face that fills the photo, then finer ones."""
    longest = max(width, height)
    for side, filled in ((320, 256), (320, 128), (640, 640), (LARGEST_SIDE, LARGEST_SIDE)):
        if filled <= 2 * longest or side == 320:
            yield _centred((width / 2, height / 2), side, longest / filled, PHOTO_SIMILAR_SIZE, turn)


def holds(face: Face, point: tuple[float, float]) -> bool:
    left, top, width, height = face.box
    return left <= point[0] <= left + width and top <= point[1] <= top + height


def _look_closer(detect: Detect, face: Face, turn: float) -> Face | None:
    """A second look at a fixed face size, so that landmarks do not depend on how a photo is framed."""
    found = detect(_centred(face.centre, 192, face.box[2] / 80, 0.5, turn))
    return replace(found, count=face.count, rival=face.rival) if found and holds(face, found.centre) else None


def search_photo(detect: Detect, width: int, height: int, turn: float = 0) -> Face | None:
    """The main face, with the photo turned by `turn`."""
    views = itertools.islice(photo_views(width, height, turn), 2 if turn else None)
    face = next(filter(None, map(detect, views)), None)
    return face and (_look_closer(detect, face, turn) or face)


def _levelled(detect: Detect, start: _Sighting) -> _Sighting:
    """Turns the view until the face is upright in it.

    A detector's landmarks follow only a part of a face's roll, a third for YuNet, so their roll gives the
    direction but not the angle. This finds the turn at which it vanishes, by the secant method.
    """
    latest, gain = start, 2.0  # degrees of turn for each degree of measured roll
    for step in range(_STEPS):
        if abs(latest.roll) < (_LEVEL / 3 if step else _LEVEL):
            break
        turn = latest.turn - min(max(gain * latest.roll, -_LONGEST_STEP), _LONGEST_STEP)
        if (face := _look_closer(detect, latest.face, turn)) is None:
            break
        earlier, latest = latest, _Sighting(face, turn)
        followed = (latest.roll - earlier.roll) / (latest.turn - earlier.turn)
        gain = 1 / min(max(followed, 0.2), 1)
    return latest if latest.face.score > start.face.score - _TURN_MARGIN else start


def _likely_turns(detect: Detect, face: Face) -> list[int]:
    """The two turns in which a glance, at a quarter of a closer look's cost, is surest, if surer than upright."""

    def glance(turn: float) -> float:
        found = detect(_centred(face.centre, 96, max(face.box[2:]) / 64, 0.5, turn))
        return found.score if found else 0

    upright, scores = glance(0), {turn: glance(turn) for turn in _TURNS}
    return [turn for turn in sorted(scores, key=scores.__getitem__)[-2:] if scores[turn] > upright]


def _sure_score(detector: Model) -> float:
    assert detector.manifest.threshold is not None
    return 1 - _DOUBT * (1 - detector.manifest.threshold)


def _better_turned(turned: list[_Sighting], as_given: Face | None, detector: Model) -> _Sighting | None:
    """The surest of the `turned` sightings, if it is sure enough, and surer than the face as it came."""
    best = max(turned, key=lambda sighting: sighting.face.score, default=None)
    needed = max(_sure_score(detector) - 2 * _TURN_MARGIN, as_given.score + _TURN_MARGIN if as_given else 0)
    return best if best is not None and best.face.score >= needed else None


def _turned_sightings(detect: Detect, face: Face) -> list[_Sighting]:
    looks = ((_look_closer(detect, face, turn), turn) for turn in _likely_turns(detect, face))
    return [_levelled(detect, _Sighting(found, turn)) for found, turn in looks if found]


def _search_at_any_roll(detect: Detect, width: int, height: int, detector: Model) -> Face | None:
    """A scan has no orientation tag. A detector finds a turned face too, but less surely and with wrong landmarks."""
    face = search_photo(detect, width, height)
    as_given = face and _levelled(detect, _Sighting(face, 0)).face
    if as_given is not None and as_given.score >= _sure_score(detector):
        return as_given
    if face is not None:
        turned = _turned_sightings(detect, face)
    else:
        searches = ((search_photo(detect, width, height, turn), turn) for turn in _TURNS)
        turned = [_levelled(detect, _Sighting(found, turn)) for found, turn in searches if found]
    if (best := _better_turned(turned, as_given, detector)) is None:
        return as_given
    # From the very quarter turn, a sideways scan gives the upright scan's face exactly.
    quarter = 90 * round(best.turn / 90)
    turn = quarter if abs(best.turn - quarter) <= _NEAR_QUARTER else best.turn
    main = search_photo(detect, width, height, turn)  # upright, another face may prove to be the main one
    return _levelled(detect, _Sighting(main, turn)).face if main else best.face


def find_main_face(detect: Detect, photo: Frame, name: str, detector: Model) -> Face:
    """`name` is what an error calls the photo."""
    face = _search_at_any_roll(detect, photo.width, photo.height, detector)
    if face is None:
        raise NoFaceError(f"no face found in {name}")
    if face.rival >= PHOTO_SIMILAR_SIZE and not holds(face, (photo.width / 2, photo.height / 2)):
        raise InputError(f"{name} shows several faces of similar size, none at its centre: crop it to one")
    return face


def find_other_faces(
    detect: Detect, detect_all: DetectAll, photo: Frame, main: Face, narrowest: float, detector: Model
) -> list[Face]:
    """The faces beside `main` that are about `narrowest` pixels wide or wider, each placed as exactly as `main`.

    Those in profile are left out: they are bystanders, since no document shows a profile.
    """
    longest = max(photo.width, photo.height)

    def side_for(share: float) -> int:
        return detector_side(_FOUND_FROM * longest / max(narrowest, share * main.box[2]))

    upright = -90 * round(_Sighting(main, 0).roll / 90)
    looks = [(side_for(_SMALLEST_UPRIGHT), upright)]
    if main.count > 1 and looks[0][0] != FRAME_SIDE:  # a fine view may miss a large face that was counted before
        looks.append((FRAME_SIDE, upright))
    looks += [(side_for(_SMALLEST_TURNED), upright + turn) for turn in (90, 180, 270)]  # a card may be any way up
    found = [_Sighting(main, upright)]
    for side, turn in looks:
        view = _centred((photo.width / 2, photo.height / 2), side, longest / side, PHOTO_SIMILAR_SIZE, turn)
        for face in detect_all(view):
            known = any(holds(face, other.centre) and holds(other, face.centre) for other, _ in found)
            if not known and face.box[2] >= 0.8 * narrowest:  # a closer look may find it wider
                found.append(_Sighting(face, turn))
    placed = (_placed_exactly(detect, face, turn, detector) for face, turn in found[1:])
    return [face for face in placed if face is not None and not _is_in_profile(face)]


def _is_in_profile(face: Face) -> bool:
    left_eye, right_eye, _, left_corner, right_corner = (complex(*point) for point in face.landmarks)
    eyes_to_mouth = (left_corner + right_corner - left_eye - right_eye) / 2
    return abs(right_eye - left_eye) < _PROFILE * abs(eyes_to_mouth)


def _placed_exactly(detect: Detect, face: Face, turn: float, detector: Model) -> Face | None:
    """A card may be held at any angle. What a closer look finds at none is no face."""
    closer = _look_closer(detect, face, turn)
    as_given = closer and _levelled(detect, _Sighting(closer, turn)).face
    if as_given is not None and as_given.score >= _sure_score(detector):
        return as_given
    best = _better_turned(_turned_sightings(detect, face), as_given, detector)
    return as_given if best is None else best.face
