"""A pack's detector against the standard one's faces: `python -m bench.detection --pack embedded FOLDER|LIST ...`."""

from __future__ import annotations

import argparse

import numpy as np

import edgefr
from edgefr.core.results import Face
from edgefr.media.images import load_image
from edgefr.tools.evaluate.pair_lists import read_photos


def overlap(first: Face, second: Face) -> float:
    boxes = np.array([first.box, second.box])
    shared = ((boxes[:, :2] + boxes[:, 2:]).min(0) - boxes[:, :2].max(0)).clip(0).prod()
    return shared / (boxes[:, 2:].prod(1).sum() - shared)


def without(picture: np.ndarray, face: Face) -> np.ndarray:
    """The picture with its one face painted over."""
    left, top, width, height = np.round(face.box).astype(int).clip(0)
    painted = picture.copy()
    painted[top : top + height, left : left + width] = picture.mean((0, 1))
    return painted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+", help="of subjects that the detector has not seen")
    parser.add_argument("--pack", default="embedded")
    args = parser.parse_args()
    teacher, student = (edgefr.Verifier("cpu", pack=name).pipeline for name in ("standard", args.pack))
    print(
        "| Pictures | Main faces found | Landmark error | Faces in the same pictures, painted over |\n|---|--:|--:|--:|"
    )
    for source in args.photos:
        errors, total, false = [], 0, []
        for photo in read_photos(source):
            picture = load_image(photo.path)
            if (wanted := teacher.locate(picture)) is None:
                continue
            total, found = total + 1, student.locate(picture)
            if found and overlap(found, wanted) >= 0.5:
                errors.append(np.hypot(*np.subtract(found.landmarks, wanted.landmarks).T).mean() / wanted.box[2])
            if teacher.locate(painted := without(picture, wanted)) is None:
                false.append(student.locate(painted) is not None)
        print(f"| {source} | {len(errors)} of {total} | {np.median(errors):.1%} | {sum(false)} of {len(false)} |")


if __name__ == "__main__":
    main()
