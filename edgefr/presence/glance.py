"""A frame's small grey copy, as a grid of cells that can be compared with another frame's. See kernels/cells.h."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgefr import _native
from edgefr.core.results import Analysis, Face

Shift = tuple[float, float]  # to the right and down, in a glance's pixels
NO_SHIFT: Shift = (0, 0)
SAME = 0.8  # the least correlation of a cell with itself in another frame
FEATURE_ENERGY = 0.4  # a cell with more shows something. A noisy camera's plain wall has about 0.1
_SAME_EXPOSURE = 1.2  # at most, as a ratio of mean grey levels
_LEAST_SIDE = 32  # of a glance that has enough cells to compare
_BLACK = 32  # the grey level of a lens's rim or of a bar, at most
_BORDER_CELLS = 2  # at the left and right, where a thin rim or a capture card's border may lie
_CAPTION_SHARE = 0.08  # of the height, at the top and bottom, where cameras write their clocks

# In a face's widths and heights, from its centre.
_HEAD_SIDE = 0.7
_HEAD_TOP = -0.85
_SHOULDER_SIDE = 1.6
_SHOULDER_TOP = 0.65
_CLOSE = 0.25  # past the head. A room that shows here leaves a carrier no place for an edge that PAD cannot see
_REACH = 1.3


class Likeness(NamedTuple):
    """How each cell of one glance compares with another glance."""

    correlation: np.ndarray  # of their detail, from -1 to 1
    energy: np.ndarray  # of the other's detail there

    @property
    def unexplained(self) -> np.ndarray:
        """The share of either's energy that the other does not account for, whatever the change of light."""
        return 1 - np.maximum(self.correlation, 0) ** 2


class Glance:
    """One frame's cells.

    Attributes:
        scale: Its pixels for each of the frame's.
        energy: Each cell's mean squared detail, in grey levels.
        level: Each cell's mean grey level.
    """

    def __init__(self, grey: np.ndarray, scale: float) -> None:
        self.grey = grey
        self.scale = scale
        self._detail, self.energy, self.level = _native.find_detail(grey)
        self._brightness = float(self.level.sum()) / self.level.size

    @classmethod
    def of(cls, analysis: Analysis) -> Glance | None:
        """A frame's glance, unless the frame is too narrow."""
        grey = analysis.glance
        return None if grey is None or min(grey.shape) < _LEAST_SIDE else cls(grey, analysis.glance_scale)

    def is_comparable(self, other: Glance) -> bool:
        """Whether it has the same shape, and about the same exposure."""
        same_exposure = self._brightness / _SAME_EXPOSURE <= other._brightness <= self._brightness * _SAME_EXPOSURE
        return same_exposure and self.grey.shape == other.grey.shape

    def compare(self, later: Glance, shift: Shift = NO_SHIFT) -> Likeness:
        """Compares each cell with what lies at `shift` from it in `later`."""
        return Likeness(*_native.compare_cells(self._detail, self.energy, later._detail, *shift))

    def find_shift(self, later: Glance, cells: np.ndarray, start: Shift, radius: int) -> Shift:
        """Returns how far the chosen `cells` have moved in `later`. It looks within about `radius` of `start`."""
        return _native.find_shift(self._detail, later._detail, cells, *start, radius)

    def enclosure(self, cells: np.ndarray, centre: complex, shift: Shift) -> float:
        """From 0 to 1: how much a flat picture has to change `cells` to move the point `centre` by `shift`."""
        return _native.enclosure(self._detail, cells, centre.real, centre.imag, *shift)

    def offsets_from(self, face: Face) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's place, from the face's centre: (columns,) in its widths, and (rows, 1) in its heights."""
        rows, columns = self.energy.shape
        step = _native.cell_stride / self.scale  # in the frame's pixels
        (x, y), (width, height) = face.centre, face.box[2:]
        across = (np.arange(1, columns + 1) * step - x) / width
        down = (np.arange(1, rows + 1) * step - y) / height
        return across, down[:, None]

    @cached_property
    def in_room(self) -> np.ndarray:
        """The cells that show what is before the camera. Captions, bars and a lens's rim stay still over any photo."""
        rows = len(self.level)
        caption_rows = round(_CAPTION_SHARE * rows)
        cells = np.zeros(self.level.shape, bool)
        cells[caption_rows : rows - caption_rows, _BORDER_CELLS:-_BORDER_CELLS] = True
        if max(self.level[0, 0], self.level[0, -1], self.level[-1, 0], self.level[-1, -1]) < _BLACK:
            black = self.level < _BLACK
            rim = np.logical_and.accumulate(black, axis=1) | np.logical_and.accumulate(black[:, ::-1], axis=1)[:, ::-1]
            cells &= ~_widened(rim, 3)
        return cells


class Seen(NamedTuple):
    """A traveller in one frame."""

    seconds: float
    glance: Glance
    face: Face

    @property
    def centre(self) -> complex:
        """Of the detector's box, in the glance's pixels."""
        return self.glance.scale * complex(*self.face.centre)


def share_of(cells: np.ndarray, among: np.ndarray) -> float:
    """It is 0 among none."""
    return int(np.count_nonzero(cells & among)) / max(int(np.count_nonzero(among)), 1)


def _widened(cells: np.ndarray, by: int) -> np.ndarray:
    """The chosen cells, and all within `by` rows and columns of one."""
    cells = cells.copy()
    for lines in (cells, cells.T):
        for _ in range(by):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return cells


class Side(NamedTuple):
    """The cells to the left of a traveller, to the right or above."""

    rows: slice
    columns: slice
    upwards: bool
    near: np.ndarray  # of each line's cells, those within reach
    close: np.ndarray  # and those next to the head

    def lines(self, cells: np.ndarray) -> np.ndarray:
        """This side's part of `cells`, as lines that lead away from the traveller."""
        part = cells[self.rows, self.columns]
        return part.T if self.upwards else part


class Regions:
    """The cells of a glance that lie in each part of a traveller's picture.

    Attributes:
        across: Each column's place, in the face's widths from its centre.
        down: Each row's place, in its heights.
        figure: The head with its hair, and the shoulders.
    """

    def __init__(self, glance: Glance, face: Face) -> None:
        self.across, self.down = glance.offsets_from(face)
        self._aside = np.abs(self.across)
        rows, columns = glance.grey.shape
        self._frame_size = min(columns / face.box[2], rows / face.box[3]) / glance.scale  # in faces
        head = (self._aside < _HEAD_SIDE) & (self.down > _HEAD_TOP)
        self.figure = head | (self._aside < _SHOULDER_SIDE) & (self.down > _SHOULDER_TOP)

    @property
    def face(self) -> np.ndarray:
        return (self._aside < 0.4) & (np.abs(self.down) < 0.4)

    @property
    def head(self) -> np.ndarray:
        """The face, and the outline of the hair above it."""
        return (self._aside < 0.4) & (self.down > -0.7) & (self.down < 0.4)

    @property
    def shoulders(self) -> np.ndarray:
        """None, unless the frame reaches well below the neck."""
        in_frame = self.down[-1, 0] > 1.35
        return (self._aside > 0.6) & (self._aside < 1.3) & (self.down > 0.9) & (self.down < 1.7) & in_frame

    @property
    def surroundings(self) -> np.ndarray:
        """What is within reach, and is not the traveller."""
        return (self._aside < _REACH) & (np.abs(self.down) < _REACH) & ~self.figure

    @property
    def seen_by_pad(self) -> np.ndarray:
        """PAD's crop has the shape of the face's box and has to fit the frame, so around a large face it is narrow."""
        return (self._aside < self._frame_size / 2) & (np.abs(self.down) < self._frame_size / 2)

    @cached_property
    def sides(self) -> list[Side]:
        """Those that are in the frame."""
        down = self.down[:, 0]
        first, left, right, last = self.across.searchsorted([-_REACH, -_HEAD_SIDE, _HEAD_SIDE, _REACH])
        top, hair, shoulders = down.searchsorted([-_REACH, _HEAD_TOP, _SHOULDER_TOP])
        beside = slice(top, shoulders)
        step_across, step_down = self.across[1] - self.across[0], down[1] - down[0]

        def side(rows: slice, columns: slice, upwards: bool, length: int, within_reach: int) -> Side:
            steps = np.arange(length)
            close = max(1, round(_CLOSE / (step_down if upwards else step_across)))
            # A line may leave the reach only if the last cell within it is unchanged.
            return Side(rows, columns, upwards, steps < within_reach - 1, steps < close)

        sides = [side(beside, slice(right, None), False, len(self.across) - right, last - right)]
        if left:
            sides.append(side(beside, slice(left - 1, None, -1), False, left, left - first))
        if hair:
            sides.append(side(slice(hair - 1, None, -1), slice(first, last), True, hair, hair - top))
        return sides
