"""Whether a frame may count or a photo may be a reference, and if not, why.

Two poor faces match because they are poor. A face is refused if its pixels plainly show a problem, if its embedding
lies far towards where that problem pulls all faces, or if both point that way.
"""

from __future__ import annotations

import cmath
import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np

from edgefr.core.results import Face, Prompt, Quality
from edgefr.core.settings import QualitySettings, Settings
from edgefr.engine.collapse import collapse_of
from edgefr.engine.measures import ReferencePixels, colourfulness
from edgefr.media.frames import Window
from edgefr.models.pack import Pack
from edgefr.ops.measure_face import Measures

# A frame's first problem in this order gives the prompt.
_PROMPTS = {
    "outside_zone": Prompt.MOVE_TO_CENTRE,
    "too_far": Prompt.MOVE_CLOSER,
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
_DEFAULT_LIMITS = QualitySettings()
_MID_GREY = 100  # a face with no contrast is dark under this level, and washed out over it


def assess(
    face: Face,
    pixels: Measures,
    embedding: np.ndarray | None,
    window: Window,
    small_copy: Callable[[], np.ndarray],
    pack: Pack,
    settings: Settings,
) -> Quality:
    """The quality of a camera frame, whose picture lies in `window`. `pixels` are those of its aligned face."""
    (left, top, width, height), limits = face.box, settings.quality
    across = min(left + width, window.right) - max(left, window.left)
    down = min(top + height, window.bottom) - max(top, window.top)
    inside = max(across, 0) * max(down, 0) / (width * height)
    surroundings = min((window.right - window.left) / width, (window.bottom - window.top) / height)
    seen_by_pad = max(1 if model.crop.rule == "aligned" else model.crop.scale for model in pack.pad)

    sharpness, turn = pixels.sharpness, _turn(face)
    passed = {
        "too_small": width >= limits.min_width,
        "too_close": surroundings >= min(limits.min_surroundings, seen_by_pad),
        "cut_off": inside >= limits.min_inside,
        "dark": pixels.brightness >= limits.min_brightness,
        # A grey print before a colour camera is for PAD to judge, so the whole frame has to be grey too.
        "pad_needs_colour": pixels.colourfulness >= limits.min_colour
        or colourfulness(small_copy()) >= limits.min_colour,
        "blurred": sharpness >= limits.min_sharpness,
        "tilted": _roll(face) <= limits.max_roll and _tilt(face, pixels, pack) <= limits.max_tilt,
        "turned": turn <= limits.max_turn,
    }
    found = {name for name, good in passed.items() if not good}
    found |= _lost_features(pixels, _pulls(pack, embedding), {}, limits)
    if face.place != "in_zone":  # nothing else about such a face matters, except that PAD cannot judge it
        found = {face.place} | (found & PAD_OBSTACLES.keys())
    problems = tuple(name for name in _PROMPTS if name in found)
    return Quality(
        width,
        inside,
        turn,
        pixels.brightness,
        sharpness,
        problems,
        face.rival > 0 and face.rival >= settings.zone.similar_size,
    )


def reference_problems(
    crop: np.ndarray | None,
    embedding: np.ndarray,
    pack: Pack,
    face_width: float = math.inf,
    limits: QualitySettings = _DEFAULT_LIMITS,
) -> tuple[str, ...]:
    """Keys of `REFERENCE_CAUSES`, the likeliest cause first. Without its crop, only the embedding is judged."""
    return judge_reference(crop, _pulls(pack, embedding), face_width, limits)


def judge_reference(
    crop: np.ndarray | None, pulls: Mapping[str, float], face_width: float, limits: QualitySettings = _DEFAULT_LIMITS
) -> tuple[str, ...]:
    """`reference_problems`, for an embedding whose pulls are known."""
    if crop is None:
        return tuple(name for name, pull in pulls.items() if pull > limits.max_pull)
    pixels = ReferencePixels(crop)
    failed = {
        "too_small": face_width < limits.min_reference_width,
        "photocopied": pixels.midtones < limits.min_midtones and pixels.common.contrast > limits.photocopy_contrast,
        "blurred": pixels.detail < limits.min_detail,
    }
    hinted = {
        "blurred": pixels.detail < limits.suspect_detail or pixels.smear > limits.suspect_smear,
        "noisy": pixels.common.sharpness > limits.suspect_sharpness,
    }
    found = {name for name, bad in failed.items() if bad} | _lost_features(pixels.common, pulls, hinted, limits)
    if not found and pixels.blockiness > limits.max_blockiness:  # a cloth or a lens is flat too, and is named first
        return ("pixelated",)
    return tuple(name for name in REFERENCE_CAUSES if name in found)


def _pulls(pack: Pack, embedding: np.ndarray | None) -> dict[str, float]:
    return collapse_of(pack.embedder.manifest.sha256).pulls(embedding)


def _lost_features(
    pixels: Measures, pulls: Mapping[str, float], hinted: Mapping[str, bool], limits: QualitySettings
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


def _tilt(face: Face, pixels: Measures, pack: Pack) -> float:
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
