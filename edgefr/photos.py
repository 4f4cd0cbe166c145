"""Finding the main face of a photo, which may be at any size and lie any way up."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from edgefr.backends.base import LARGEST_SIDE
from edgefr.detect import View
from edgefr.models.manifest import Model
from edgefr.results import Face

Look = Callable[[View], Face | None]

PHOTO_SIMILAR_SIZE = 0.75  # higher than in a frame, so that a passport's ghost portrait is never the main one
_TAPS = 6  # enough against a print's screen and a sensor's noise; the crop itself reads every pixel
_DOUBT = 0.28  # of the way from 1 down to the detector's threshold: upright faces mostly score higher
_TURN_MARGIN = 0.015  # by which a turned face has to outscore the photo as it came


def _centred(centre: tuple[float, float], side: int, scale: float, large: float, quarters: int) -> View:
    origin = (centre[0] - side * scale / 2, centre[1] - side * scale / 2)
    return View((side, side), origin, scale, centre, large, _TAPS, quarters)


def photo_views(width: int, height: int, quarters: int = 0) -> Iterator[View]:
    """Views to try in turn: the usual one, one for a face that fills the photo, then finer ones."""
    longest = max(width, height)
    for side, filled in ((320, 256), (320, 128), (640, 640), (LARGEST_SIDE, LARGEST_SIDE)):
        if filled <= 2 * longest or side == 320:
            yield _centred((width / 2, height / 2), side, longest / filled, PHOTO_SIMILAR_SIZE, quarters)


def holds(face: Face, point: tuple[float, float]) -> bool:
    left, top, width, height = face.box
    return left <= point[0] <= left + width and top <= point[1] <= top + height


def _closer(look: Look, face: Face, quarters: int) -> Face | None:
    """A second look at a fixed face size, so that landmarks do not depend on how a photo is framed."""
    found = look(_centred(face.centre, 192, face.box[2 + quarters % 2] / 80, 0.5, quarters))
    return replace(found, count=face.count, rival=face.rival) if found and holds(face, found.centre) else None


def search_photo(look: Look, width: int, height: int, quarters: int = 0) -> Face | None:
    views = itertools.islice(photo_views(width, height, quarters), 2 if quarters else None)
    face = next(filter(None, map(look, views)), None)
    return face and (_closer(look, face, quarters) or face)


def _likely_turns(look: Look, face: Face) -> list[int]:
    """Those in which a glance, at a quarter of a closer look's cost, is surer than it is upright."""
    glances = [look(_centred(face.centre, 96, max(face.box[2:]) / 64, 0.5, quarters)) for quarters in range(4)]
    scores = [glance.score if glance else 0 for glance in glances]
    return [quarters for quarters in (1, 2, 3) if scores[quarters] > scores[0]]


def search_turned(look: Look, width: int, height: int, detector: Model) -> Face | None:
    """A scan has no orientation tag. A detector finds a turned face too, but less surely and with wrong landmarks."""
    assert detector.manifest.threshold is not None
    face, sure = search_photo(look, width, height), 1 - _DOUBT * (1 - detector.manifest.threshold)
    if face is not None and face.score >= sure:
        return face
    likely = _likely_turns(look, face) if face else (1, 2, 3)
    turns = {n: _closer(look, face, n) if face else search_photo(look, width, height, n) for n in likely}
    score, quarters = max(((found.score, n) for n, found in turns.items() if found), default=(0, 0))
    if score < max(sure - 2 * _TURN_MARGIN, face.score + _TURN_MARGIN if face else 0):
        return face
    return search_photo(look, width, height, quarters) or turns[quarters]
