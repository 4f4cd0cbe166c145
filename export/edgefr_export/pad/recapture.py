"""Simulated attacks: a picture as a print or on a screen, held up in front of another scene.

Lengths are in widths of the shown face, here called units. Nothing is measured from real printers or screens.
"""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from edgefr_export.augment import as_bytes, log_uniform, noise_like, random_colour, recolour, smooth_field
from edgefr_export.pad.lens import Scene, with_bloom
from edgefr_export.pad.looks import words
from edgefr_export.pad.staging import Shot, draw_limb, place_face

_EDGELESS = "screen that fills the view"
# How often each is drawn, its width in units, and its height over its width.
_MEDIA = {
    "phone": (0.34, (1.4, 3.8), (1.8, 2.2)),
    "phone on its side": (0.1, (3.6, 7), (0.45, 0.56)),
    "monitor": (0.16, (3, 6.5), (0.6, 1.4)),
    "print": (0.16, (1.5, 3), (1.1, 1.5)),
    "small print": (0.14, (1.15, 1.8), (1.2, 1.5)),
    _EDGELESS: (0.1, (7, 8), (0.9, 1.1)),
}


def _printed(photo: np.ndarray, random: Generator) -> np.ndarray:
    black, white = log_uniform(random, 2, 50), random.uniform(120, 290)
    cast = np.exp(random.normal(0, 0.06, 3))
    saturation, gamma = random.uniform(0.5, 1.25), log_uniform(random, 0.75, 1.6)
    ink = recolour(photo, (white - black) / 255 * cast, black * cast, saturation, gamma).astype(np.float32)
    if random.random() < 0.3:  # the print head's passes
        rows = np.arange(len(photo), dtype=np.float32)
        ink *= (1 + random.uniform(0.01, 0.04) * np.sin(rows * random.uniform(0.3, 2)))[:, None, None]
    grain = random.uniform(0, 0.03) * noise_like(photo, random)[..., :1]
    return ink * (1 + grain + random.uniform(0.02, 0.1) * smooth_field(photo.shape, random, 3))


def _displayed(photo: np.ndarray, plainly: bool, random: Generator) -> np.ndarray:
    """A screen is a lamp: mostly brighter, bluer and harder than the room that the camera is set for.

    `plainly` ensures moiré or a screen's lilac light.
    An attack with no edge and no other sign would only teach a model to suspect live people.
    """
    cool, pink = random.normal(0.06, 0.09), random.normal(0.03, 0.04)
    lilac = random.random() < (0.65 if plainly else 0.2)
    if lilac:
        cool, pink = random.uniform(0.05, 0.16), random.uniform(0.04, 0.11)
    cast = np.exp(np.array([cool, -pink, -0.6 * cool]))
    gain = log_uniform(random, 0.55, 1) if random.random() < 0.2 else log_uniform(random, 0.95, 1.6)
    veil = random.uniform(-12, 40) * cast**3
    shown = recolour(photo, gain * cast, veil, random.uniform(0.75, 1.6), log_uniform(random, 0.75, 1.6))
    light = shown.astype(np.float32)
    if lilac:  # the backlight leaks through what should be black, more so at a slant
        leak = random.uniform(10, 40) * (1 + 0.5 * smooth_field(photo.shape, random, 2)).clip(0)
        light += (1 - light / 255) * leak * np.array([1, 0.35, 0.45], np.float32)
    y, x = (np.arange(side, dtype=np.float32) for side in photo.shape[:2])
    if (
        plainly and not lilac
    ) or random.random() < 0.25:  # moiré: the beat of the screen's grid against the sensor's, bent by the lens
        angle, bend = random.uniform(0, np.pi), smooth_field(photo.shape, random, 3)[..., 0]
        across, down = (
            log_uniform(random, 0.3, 1 if plainly else 2.2) * np.array([np.cos(angle), np.sin(angle)])
        ).tolist()
        phase = across * x + down * y[:, None] + random.uniform(1, 14) * bend
        split, depth = random.choice([0, 0.7, 2.1]).item(), log_uniform(random, 0.04 if plainly else 0.015, 0.08)
        light *= cv2.merge([1 + depth * np.sin(phase + split * channel) for channel in range(3)])
    if random.random() < 0.15:  # the refresh against a rolling shutter
        light *= (1 + random.uniform(0.02, 0.08) * np.sin(y * random.uniform(0.03, 0.3)))[:, None, None]
    return light


def _add_controls(screen: np.ndarray, face: np.ndarray, random: Generator) -> None:
    """An application's bars, words and buttons, above and below the face."""
    height, width = screen.shape[:2]
    dark = random.random() < 0.65
    paper, ink = ((12,) * 3, (230,) * 3) if dark else ((245,) * 3, (40,) * 3)
    above = int(random.uniform(0.1, 0.8) * max(face[1] - 0.2 * face[3], 0))
    below = int(height - random.uniform(0.1, 0.9) * max(height - face[1] - 1.15 * face[3], 0))
    below = min(below, int(face[1] + random.uniform(1.2, 2.5) * face[3]))  # a large screen's are in view too
    step = max(7, int(min(width, height, 3 * face[2]) * random.uniform(0.07, 0.13)))
    for start, end in ((0, above), (below, height)):
        if random.random() < 0.75:
            screen[start:end] = paper
        for row in range(start + step, end, step):
            kind = random.random()
            if kind < 0.4:
                line = words(random)
                cv2.putText(screen, line, (step // 2, row), cv2.FONT_HERSHEY_SIMPLEX, step / 45, ink, 1, cv2.LINE_AA)
            elif kind < 0.6:
                for column in np.linspace(0, width, random.integers(5, 8))[1:-1].astype(int).tolist():
                    cv2.circle(screen, (column, row - step // 3), step // 4, ink, 1, cv2.LINE_AA)


def _rounded(shape: tuple[int, ...], inset: tuple[float, float], radius: float) -> np.ndarray:
    """The opacity of a rectangle with round corners, `inset` (down, across) from a picture's edges."""
    y, x = (
        np.maximum(np.abs(np.arange(side, dtype=np.float32) - (side - 1) / 2) - float(side / 2 - gap - radius), 0)
        for side, gap in zip(shape, inset, strict=False)
    )
    return (float(radius) + 0.5 - np.sqrt(x**2 + y[:, None] ** 2)).clip(0, 1)


def _over(top: np.ndarray, bottom: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    return cv2.blendLinear(top, bottom, opacity, 1 - opacity)


def _bent(sheet: np.ndarray, face: np.ndarray, random: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Paper curls, which bows its top and bottom edges and shades it. Returns what `_medium` does."""
    height, width = sheet.shape[:2]
    if random.random() < 0.6:
        return sheet, np.ones((height, width), np.float32), face
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    bow = (2 * x / width - 1) ** 2 if random.random() < 0.5 else 1 - (2 * x / width - 1) ** 2
    middle = float(face[1] + face[3] / 2)
    y = middle + (y - middle) * (1 + random.uniform(0.03, 0.2) * bow)
    shade = 1 + random.normal(0, 0.2) * (x / width - 0.5)
    curled = cv2.remap(sheet.astype(np.float32), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return curled * shade[..., None], np.minimum(y + 1, height - y).clip(0, 1), face


def _medium(shot: Shot, kind: str, unit: float, random: Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The print or the device, its opacity, and the face's box on it."""
    _, widths, aspects = _MEDIA[kind]
    extent = shot[1][2:] * unit / shot[1][2]
    size = log_uniform(random, *widths) * unit * np.array([1, random.uniform(*aspects)])
    size = np.maximum(size, 1.12 * extent).clip(16, 640).astype(int)
    face = np.concatenate([(size - extent) * random.normal([0.5, 0.42], [0.13, 0.1]).clip(0.15, 0.85), extent])
    scale = unit / shot[1][2]
    source = cv2.GaussianBlur(shot[0], (0, 0), 0.3 / scale) if scale < 0.6 else shot[0]
    move = np.column_stack([scale * np.eye(2), face[:2] - scale * shot[1][:2]])
    blank = (245,) * 3 if kind.endswith("print") or random.random() < 0.25 else (8,) * 3
    # A picture that fills the screen leaves no edge near the face, which is the attack that is hardest to see.
    filled = kind == _EDGELESS or random.random() < 0.5
    border = cv2.BORDER_REPLICATE if filled else cv2.BORDER_CONSTANT
    photo = cv2.warpAffine(source, move, tuple(size.tolist()), borderMode=border, borderValue=blank)
    short = float(size.min())
    if kind.endswith("print"):
        margin = int(random.uniform(0.02, 0.1) * short) * (random.random() < 0.4)
        framed = cv2.copyMakeBorder(photo, margin, margin, margin, margin, cv2.BORDER_CONSTANT, value=blank)
        return _bent(_printed(framed, random), face + np.array([margin, margin, 0, 0]), random)

    if random.random() < 0.5:
        _add_controls(photo, face, random)
    phone = kind.startswith("phone")
    if kind == "phone" and random.random() < 0.5:  # its own camera
        cv2.circle(photo, (int(size[0] / 2), int(0.04 * short)), int(0.025 * short) + 1, (0, 0, 0), -1, cv2.LINE_AA)
    across = int(random.uniform(0.025, 0.08) * short) + 2
    down = int(across * log_uniform(random, 1, 3))
    lit = cv2.copyMakeBorder(
        _displayed(photo, kind == _EDGELESS, random), down, down, across, across, cv2.BORDER_REPLICATE
    )
    body, radius = np.empty_like(lit), 1 + phone * random.uniform(0.04, 0.15) * short
    body[:] = random_colour(random, 5, 50, 0.1) if random.random() < 0.92 else random_colour(random, 130, 240, 0.04)
    if random.random() < 0.5:  # its rim or case
        corner = body.shape[1] - 1, len(body) - 1
        cv2.rectangle(body, (0, 0), corner, random_colour(random, 30, 190, 0.2).tolist(), max(2, across // 2))
    device = _over(lit, body, _rounded(lit.shape, (down, across), max(1, radius - across)))
    return device, _rounded(lit.shape, (0, 0), radius), face + np.array([across, down, 0, 0])


def _add_hand(scene: np.ndarray, corners: np.ndarray, skin: np.ndarray, behind: bool, random: Generator) -> None:
    """A palm and a wrist `behind` the medium, or else fingertips around its sides."""
    width = float(min(np.linalg.norm(corners[1] - corners[0]), np.linalg.norm(corners[2] - corners[1])))

    def limb(start: np.ndarray, end: np.ndarray, thickness: float) -> None:
        draw_limb(scene, np.array([start, end]), thickness, skin * random.uniform(0.8, 1.1))

    if behind:
        palm = corners[2:].mean(0) + random.normal([0, -0.3], [0.3, 0.15]) * width
        limb(palm, palm + random.normal([0, 2], [0.8, 0.1]) * width, random.uniform(0.7, 1.1) * width)
        return
    if random.random() < 0.3:  # from below
        grip = corners[2:].mean(0) + random.normal(0, [0.15, 0.04]) * width
        wrist, thickness = grip + random.normal([0, 0.8], [0.3, 0.1]) * width, random.uniform(0.12, 0.2) * width
        limb(wrist, wrist + 2 * (wrist - grip), 3.5 * thickness)
        for finger in np.linspace(-1.5, 1.5, 4):
            offset = np.array([finger, 0.4 * abs(finger)]) * thickness
            limb(grip + offset, wrist + offset, thickness)
        return
    for (start, end), outwards, count in zip(
        (corners[[0, 3]], corners[[1, 2]]), (-1, 1), random.permutation([1, int(random.integers(0, 5))]), strict=True
    ):
        first, thickness = random.uniform(0.25, 0.65), random.uniform(0.14, 0.24) * width
        slope, along = random.uniform(0, 1.5), (end - start) / np.linalg.norm(end - start)
        for finger in range(count):
            tip = start + first * (end - start) + along * finger * thickness * random.uniform(1, 1.2)
            tip[0] += outwards * random.uniform(-0.2, 0.4) * thickness
            limb(tip, tip + np.array([outwards, slope]) * thickness * random.uniform(0.4, 1.6), thickness)


def _toned_like(scene: np.ndarray, sheet: np.ndarray, place: Sequence[int], random: Generator) -> np.ndarray:
    """A pale photo before a pale shirt or wall shows its edge only where it cuts the shoulders off."""
    left, top, width, height = place
    hidden = scene[max(top, 0) : top + height, max(left, 0) : left + width].mean((0, 1))
    backdrop = np.median(sheet[: len(sheet) // 2, [2, -3]], (0, 1)) * random.uniform(0.88, 1.12)
    return ((scene - hidden) * random.uniform(0.3, 1) + backdrop).clip(0).astype(np.float32)


def recapture(shot: Shot, behind: np.ndarray, unit: float, random: Generator) -> Scene:
    """`shot` as an attack with a face `unit` pixels wide, in a frame that would otherwise show `behind`."""
    kind = str(random.choice(list(_MEDIA), p=[share for share, _, _ in _MEDIA.values()]))
    screen = not kind.endswith("print")
    size = behind.shape[1], behind.shape[0]
    medium, opacity, face = _medium(shot, kind, unit, random)
    if random.random() < (0.55 if screen else 0.25):  # glare
        glare = smooth_field(medium.shape, random, int(random.integers(2, 6))) - random.uniform(0, 1)
        medium += random.uniform(10, 70) * glare.clip(0, 1.5)
    if screen and random.random() < 0.4:  # the room, in the glass
        mirrored = cv2.resize(cv2.blur(behind[::4, ::-4], (3, 3)), medium.shape[1::-1])
        medium = cv2.addWeighted(medium, 1, mirrored, random.uniform(0.05, 0.25), 0, dtype=cv2.CV_32F)

    box = place_face(size, unit, face[3] / face[2], random)
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * medium.shape[1::-1]
    turned = (corners - face[:2] - face[2:] / 2) @ cv2.getRotationMatrix2D((0, 0), random.normal(0, 5), 1)[:, :2]
    depth = 1 + (turned @ random.normal(0, 0.035, 2) / unit).clip(-0.3, 0.3)
    placed = turned / depth[:, None] + box[:2] + box[2:] / 2
    matrix = cv2.getPerspectiveTransform(corners.astype(np.float32), placed.astype(np.float32))

    exposure = random.uniform(0.35, 1.15) if screen else random.uniform(0.8, 1.3)
    scene: np.ndarray = behind.astype(np.float32) * exposure
    if not screen and random.random() < 0.4:
        scene = _toned_like(scene, medium, cv2.boundingRect(placed.astype(np.float32)), random)
    held = kind not in ("monitor", _EDGELESS) and random.random() < 0.7
    skin = np.array([0.62, 0.74, 1]) * np.exp(random.normal(0, 0.05, 3)) * random.uniform(50, 220) * exposure
    if held:
        _add_hand(scene, placed, skin, True, random)
    front = cv2.warpPerspective(medium, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    cover = cv2.warpPerspective(opacity, matrix, size)
    scene = _over(front, scene, cover)
    if held:
        bare = scene[..., 0].copy()
        _add_hand(scene, placed, skin, False, random)
        cover[scene[..., 0] != bare] = 0
    if screen and random.random() < 0.8:  # over the bezel too
        scene = with_bloom(scene, random)
    if random.random() < (0.6 if screen else 0.3):  # something small is held nearer than a fixed lens can focus
        scene = cv2.GaussianBlur(scene, (0, 0), log_uniform(random, 0.4, 1.5))
    return Scene(as_bytes(scene), box, cover)
