"""Finds the picture inside the black bars that a converter or a capture card adds around it."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgefr.media.frames import Frame, Window

_BLACK = 24  # the brightest that a bar may be: video's black is 16 when its range was not expanded
_NOISE = 6  # levels by which compression moves a bar's pixels, away from its edge
_RINGING = 16  # lines beside the edge in which it moves them by more: one block of a codec
_SAMPLES = 48  # along each line
_THINNEST = 4  # lines. Less than this changes no score
_UNEQUAL = 0.01  # of the frame's side, by which opposite bars may differ
_LEAST_PICTURE = 0.2  # of the frame's side


def picture_window(frame: Frame) -> Window:
    """Returns where the picture lies in `frame`, which is the whole of it without bars.

    Bars are black and flat, span the frame, end in a straight edge and come in opposite pairs of one size. A dark
    room and the bezel of a phone do not, and are kept.
    """
    width, height, layout = frame.width, frame.height, frame.layout

    def brightness(rows: Any, columns: Any) -> np.ndarray:
        return frame.read(layout.brightness_offsets(rows, columns))

    if brightness(0, 0) > _BLACK + _NOISE:  # every kind of bar covers the corner
        return Window(0, 0, width, height)
    top, bottom = _between_bars(brightness(np.arange(height)[:, None], np.arange(0, width, max(1, width // _SAMPLES))))
    rows = np.arange(top, bottom, max(1, (bottom - top) // _SAMPLES))
    left, right = _between_bars(brightness(rows, np.arange(width)[:, None]))
    return Window(left, top, right, bottom)


def _between_bars(lines: np.ndarray) -> tuple[int, int]:
    """Returns the range of `lines` (lines × samples) that lies between a pair of bars, or all of it."""
    count = len(lines)
    if max(lines[0].max(), lines[-1].max()) > _BLACK + _NOISE:
        return 0, count
    lines = np.abs(lines.astype(np.int16) - int(lines[0].mean()))  # a picture may be darker than its bars
    lines = lines[:, lines.max(axis=0) > 4 * _NOISE]  # leaves out what runs along the other pair of bars
    if not lines.size:
        return 0, count
    first, last = _straight_edge(lines), _straight_edge(lines[::-1])
    # Dark hair or clothes may hide one of the two edges. It then mirrors the other, if the picture starts there.
    first, last = first or last, last or first
    paired = abs(first - last) <= 2 + _UNEQUAL * count and _is_bar(lines, first) and _is_bar(lines[::-1], last)
    return (first, count - last) if paired and count - first - last >= _LEAST_PICTURE * count else (0, count)


def _flat_lines(lines: np.ndarray) -> int:
    return int((lines.max(axis=1) > _NOISE).argmax())


def _straight_edge(lines: np.ndarray) -> int:
    """Returns the line at which the picture rises out of black all at once, or 0 if it does not."""
    flat = _flat_lines(lines)
    if not flat:
        return 0
    edge = flat + int(np.diff(lines[flat - 1 : flat + _RINGING + 1].sum(axis=1)).argmax())
    # The outline of a person in the dark rises at a few places at a time, and a shadow rises slowly.
    inside, outside = lines[min(edge + 1, len(lines) - 1)], lines[max(edge - 2, 0)]
    return edge if np.mean(inside - outside > _NOISE) >= 0.5 else 0


def _is_bar(lines: np.ndarray, size: int) -> bool:
    """Tests that the first `size` lines hold nothing but ringing, and that the picture starts after them."""
    if size < _THINNEST or abs(_flat_lines(lines) - size) > _RINGING:
        return False
    return bool(lines[: size - 1].mean(axis=1).max() <= 2 * _NOISE)
