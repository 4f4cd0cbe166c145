"""Whether a frame may count or a photo may be a reference, and if not, why.

Two poor faces match because they are poor. A face is refused if its pixels plainly show a problem, if its embedding
lies far towards where that problem pulls all faces, or if both point that way.
"""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgefr.core.results import Face, Prompt, Quality
from edgefr.engine.collapse import collapse_of
from edgefr.engine.measures import FacePixels, colourfulness
from edgefr.engine.views import SIMILAR_SIZE
from edgefr.models.pack import Pack


@dataclass(frozen=True)
class QualityLimits:
    """Every quality limit. `FacePixels` defines the measures, and `Collapse` the pulls."""

    # Frames. These are loose on purpose: prints are blurrier than faces, and should end in `refer`, not `retry`.
    min_width: float = 48  # of the face, in pixels
    min_inside: float = 0.85  # the share of the face's box that is in the frame
    min_surroundings: float = 1.5  # the frame's size over the face box's, for a PAD model that looks so far
    max_turn: float = 0.35  # the nose's sideways offset, over the eye-to-mouth distance
    max_roll: float = 25  # of the landmarks, in degrees; PAD sees the face as it is, not turned upright
    max_tilt: float = 0.55  # see `_tilt`; reached at a roll of 20° to 30°
    min_brightness: float = 25  # the face's mean grey level
    min_sharpness: float = 0.09  # the finest detail, over the face's contrast
    min_colour: float = 0.08  # colour that brightness does not explain, over the contrast

    # References.
    min_reference_width: float = 28  # of the face, in pixels
    min_detail: float = 0.19  # coarser detail, over the face's contrast
    min_midtones: float = 0.17  # the share of middle grey levels, under which a face of high contrast is a photocopy
    photocopy_contrast: float = 48  # that high contrast, in grey levels
    max_blockiness: float = 0.12  # the share of the face that lies in squares of one grey level

    # Both.
    max_burnt: float = 0.65  # the share of the face that is pure white
    min_contrast: float = 7  # the deviation of the face's grey levels
    min_eye_light: float = 0.25  # the eyes' brighter parts, over the cheeks
    min_mouth_detail: float = 0.25  # detail about the nose and mouth, over that about the eyes
    max_pull: float = 4  # of the embedding towards a problem, in deviations
    max_suspect_pull: float = 2.5  # the same, where the pixels hint at that problem by one of the limits below
    suspect_detail: float = 0.3  # less hints at blur, in a reference
    suspect_smear: float = 1.65  # more hints at blur by motion, in a reference
    suspect_sharpness: float = 0.5  # more hints at noise, in a reference
    suspect_eye_light: float = 0.55  # less hints at sunglasses


LIMITS = QualityLimits()

# A frame's first problem in this order gives the prompt.
_PROMPTS = {
    "too_small": Prompt.MOVE_CLOSER,
    "too_close": Prompt.STEP_BACK,
    "cut_off": Prompt.MOVE_TO_CENTRE,
    "dark": Prompt.MORE_LIGHT,
    "overexposed": Prompt.LESS_LIGHT,
    "washed_out": Prompt.LESS_LIGHT,
    "photocopied": Prompt.LESS_LIGHT,
    "pad_needs_colour": Prompt.MORE_LIGHT,  # many cameras turn to infrared in the dark
    "blurred": Prompt.HOLD_STILL,
    "pixelated": Prompt.MOVE_CLOSER,
    "noisy": Prompt.MORE_LIGHT,
    "covered": Prompt.UNCOVER_FACE,
    "tilted": Prompt.HEAD_UPRIGHT,
    "turned": Prompt.FACE_FORWARD,
}
# What each problem of a reference is, in words that follow "the face is".
REFERENCE_CAUSES = {
    "too_small": "too small",
    "dark": "too dark",
    "photocopied": "only black and white, as in a photocopy",
    "overexposed": "over-exposed",
    "washed_out": "washed out",
    "covered": "covered, as by sunglasses or a mask",
    "blurred": "blurred",
    "pixelated": "pixelated or too heavily compressed",
    "noisy": "too noisy",
}
# Why PAD cannot judge a frame with one of these problems.
PAD_OBSTACLES = {
    "pad_needs_colour": "PAD needs colour, and the picture is grey or monochrome",
    "too_close": "PAD needs a face's surroundings, and the picture is cropped too tightly",
}
_MID_GREY = 100  # a face with no contrast is dark under this level, and washed out over it


def assess(
    face: Face,
    crop: np.ndarray,
    embedding: np.ndarray | None,
    frame: np.ndarray,
    pack: Pack,
    limits: QualityLimits = LIMITS,
) -> Quality:
    """The quality of a camera frame. `crop` is its aligned face."""
    left, top, width, height = face.box
    frame_height, frame_width = frame.shape[:2]
    across = min(left + width, frame_width) - max(left, 0)
    down = min(top + height, frame_height) - max(top, 0)
    inside = max(across, 0) * max(down, 0) / (width * height)
    surroundings = min(frame_width / width, frame_height / height)
    seen_by_pad = max(1 if model.crop.rule == "aligned" else model.crop.scale for model in pack.pad)

    pixels = FacePixels(crop)
    sharpness, turn = pixels.sharpness, _turn(face)
    passed = {
        "too_small": width >= limits.min_width,
        "too_close": surroundings >= min(limits.min_surroundings, seen_by_pad),
        "cut_off": inside >= limits.min_inside,
        "dark": pixels.brightness >= limits.min_brightness,
        # A grey print before a colour camera is for PAD to judge, so the whole frame has to be grey too.
        "pad_needs_colour": any(colourfulness(picture) >= limits.min_colour for picture in (crop, frame)),
        "blurred": sharpness >= limits.min_sharpness,
        "tilted": _roll(face) <= limits.max_roll and _tilt(face, pixels, pack) <= limits.max_tilt,
        "turned": turn <= limits.max_turn,
    }
    found = {name for name, good in passed.items() if not good}
    found |= _lost_features(pixels, _pulls(pack, embedding), {}, limits)
    problems = tuple(name for name in _PROMPTS if name in found)
    return Quality(width, inside, turn, pixels.brightness, sharpness, problems, face.rival >= SIMILAR_SIZE)


def reference_problems(
    crop: np.ndarray | None,
    embedding: np.ndarray,
    pack: Pack,
    face_width: float = math.inf,
    limits: QualityLimits = LIMITS,
) -> tuple[str, ...]:
    """Keys of `REFERENCE_CAUSES`, the likeliest cause first. Without its crop, only the embedding is judged."""
    return judge_reference(crop, _pulls(pack, embedding), face_width, limits)


def judge_reference(
    crop: np.ndarray | None, pulls: Mapping[str, float], face_width: float, limits: QualityLimits = LIMITS
) -> tuple[str, ...]:
    """`reference_problems`, for an embedding whose pulls are known."""
    if crop is None:
        return tuple(name for name, pull in pulls.items() if pull > limits.max_pull)
    pixels = FacePixels(crop)
    failed = {
        "too_small": face_width < limits.min_reference_width,
        "photocopied": pixels.midtones < limits.min_midtones and pixels.contrast > limits.photocopy_contrast,
        "blurred": pixels.detail < limits.min_detail,
    }
    hinted = {
        "blurred": pixels.detail < limits.suspect_detail or pixels.smear > limits.suspect_smear,
        "noisy": pixels.sharpness > limits.suspect_sharpness,
    }
    found = {name for name, bad in failed.items() if bad} | _lost_features(pixels, pulls, hinted, limits)
    if not found and pixels.blockiness > limits.max_blockiness:  # a cloth or a lens is flat too, and is named first
        return ("pixelated",)
    return tuple(name for name in REFERENCE_CAUSES if name in found)


def _pulls(pack: Pack, embedding: np.ndarray | None) -> dict[str, float]:
    return collapse_of(pack.embedder.manifest.sha256).pulls(embedding)


def _lost_features(
    pixels: FacePixels, pulls: Mapping[str, float], hinted: Mapping[str, bool], limits: QualityLimits
) -> set[str]:
    """The problems that frames and references share. `hinted` says which others the pixels hint at."""
    faded = "dark" if pixels.brightness < _MID_GREY else "washed_out"
    failed = {
        "overexposed": pixels.burnt > limits.max_burnt,
        faded: pixels.contrast < limits.min_contrast,
    }
    # Where the light has taken the features, nothing needs to have covered them.
    failed["covered"] = not any(failed.values()) and (
        pixels.eye_light < limits.min_eye_light or pixels.mouth_detail < limits.min_mouth_detail
    )
    hinted = {"covered": pixels.eye_light < limits.suspect_eye_light, **hinted}
    found = {name for name, bad in failed.items() if bad}
    # The directions overlap, so a pull names the cause only if nothing plainer has, and only the strongest does.
    pulled = (
        name
        for name, pull in pulls.items()
        if pull > (limits.max_suspect_pull if hinted.get(name) else limits.max_pull)
    )
    return found or set(itertools.islice(pulled, 1))


def _turn(face: Face) -> float:
    left_eye, right_eye, nose, left_corner, right_corner = (complex(*point) for point in face.landmarks)
    eyes = (left_eye + right_eye) / 2
    axis = (left_corner + right_corner) / 2 - eyes
    return abs(((nose - eyes) / axis).imag) if axis else math.pi


def _roll(face: Face) -> float:
    left_eye, right_eye, _, left_corner, right_corner = (complex(*point) for point in face.landmarks)
    return abs(math.degrees(cmath.phase(right_eye - left_eye + right_corner - left_corner)))


def _tilt(face: Face, pixels: FacePixels, pack: Pack) -> float:
    """The sum of three signs of a tilted head or camera, none of which is enough alone.

    They are the roll that the landmarks admit, the roll that is left in the aligned crop, and the detector's doubt.
    """
    left_in_crop, threshold = pixels.tilted_fit, pack.detector.manifest.threshold or 0
    # The doubt about a plainly upright face has some other cause.
    doubt = (1 - face.score) / (1 - threshold) if left_in_crop > -0.12 else 0
    return _roll(face) / 50 + left_in_crop + 1.5 * doubt


def prompt_for(quality: Quality | None) -> Prompt:
    if quality is None:
        return Prompt.LOOK_AT_CAMERA
    if quality.crowded:
        return Prompt.ONE_PERSON
    return _PROMPTS[quality.problems[0]] if quality.problems else Prompt.KEEP_LOOKING
