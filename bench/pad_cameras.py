"""PAD on cameras that had no part in setting the threshold: `python -m bench.pad_cameras LIST [--pad NAME ...]`.

The list's `subject` is the camera. Intervals come from drawing whole cameras with replacement.
Each `--live` is a video or a folder with more live people, on whom only false alarms are counted.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import edgefr
from edgefr.core.results import Face
from edgefr.engine.attack_check import analyze_for_attack
from edgefr.engine.pipeline import Pipeline
from edgefr.media.images import load_image
from edgefr.media.sources import sample_video
from edgefr.tools.evaluate.pad_lists import is_video, media_files, read_presentations
from edgefr.tools.evaluate.rates import Curve

NEAR = 0.2  # a face's width over the frame's short side, from which a gate decides
TONES = {"dark": -30, "brown": 10, "tan or intermediate": 41, "light": 90}  # each one's highest angle, in degrees
_LIVE_FRAMES = 30  # of each further video
_LIVE_FILES = 1000  # of each further folder, at most


class Row(NamedTuple):
    score: float
    attack: bool
    near: bool
    camera: str
    tone: float


def typology_angle(picture: np.ndarray, face: Face) -> float:
    """The cheeks' individual typology angle (ITA), atan((L* − 50) / b*), in degrees. Darker skin has a lower one.

    It is the tone in the picture, so dim light lowers it too.
    """
    points, side = np.array(face.landmarks), max(2, round(0.12 * face.box[2]))
    cheeks = [cv2.getRectSubPix(picture, (side, side), at.tolist()) for at in (points[:2] + points[3:]) / 2]
    lightness, _, yellow = np.median(cv2.cvtColor(np.vstack(cheeks) / np.float32(255), cv2.COLOR_BGR2Lab), (0, 1))
    return float(np.degrees(np.arctan2(lightness - 50, abs(yellow))))


def equal_error_rate(scores: np.ndarray, attack: np.ndarray) -> float:
    return Curve.of(scores[attack], scores[~attack]).eer


def threshold_of(scores: np.ndarray, attack: np.ndarray) -> float:
    """The mean of the thresholds whose APCER + BPCER is within two points of the best: no one frame decides it."""
    steps = np.linspace(0.005, 0.995, 199)
    errors = (scores[attack, None] < steps).mean(0) + (scores[~attack, None] >= steps).mean(0)
    return float(steps[errors <= errors.min() + 0.02].mean())


def figures(
    scores: np.ndarray, attack: np.ndarray, near: np.ndarray, cameras: np.ndarray, shipped: float
) -> dict[str, object]:
    """Each rate with its 95% interval. `left_out` judges each camera at the threshold of the others' near faces."""
    wrong, members = np.zeros(len(scores), bool), [np.flatnonzero(cameras == name) for name in np.unique(cameras)]
    for rows in members:
        others = near & (cameras != cameras[rows[0]])
        wrong[rows] = (scores[rows] >= threshold_of(scores[others], attack[others])) != attack[rows]

    def rates(rows: np.ndarray) -> list[float]:
        close = rows[near[rows]]
        equal = [equal_error_rate(scores[each], attack[each]) for each in (rows, close)]
        sides = close[attack[close]], close[~attack[close]]
        return equal + [errors[side].mean() for errors in ((scores >= shipped) != attack, wrong) for side in sides]

    picks = np.random.default_rng(0).integers(len(members), size=(1000, len(members)))
    draws = [np.concatenate([members[index] for index in pick]) for pick in picks]
    bounds = np.percentile([rates(rows) for rows in draws if len(set(attack[rows][near[rows]])) == 2], [2.5, 97.5], 0)
    table = np.vstack([rates(np.arange(len(scores))), bounds]).T.round(4).tolist()
    names = ("eer", "near_eer", "near_apcer", "near_bpcer", "left_out_apcer", "left_out_bpcer")
    return dict(zip(names, table, strict=True))


def false_alarms(rows: list[Row], threshold: float) -> dict[str, list[int]]:
    """[false alarms, live frames], in all and for each skin tone."""
    flagged = np.array([row.score >= threshold for row in rows])
    tones = np.searchsorted(list(TONES.values()), [row.tone for row in rows])
    groups = {"all": flagged} | {name: flagged[tones == index] for index, name in enumerate(TONES)}
    return {name: [int(group.sum()), len(group)] for name, group in groups.items()}


def scored(pipeline: Pipeline, picture: np.ndarray, attack: bool, camera: str) -> Iterator[Row]:
    """The picture's row, if it has a face."""
    found = analyze_for_attack(pipeline, picture, search=True)
    if found.face is not None and found.attack_score is not None:
        near = found.face.box[2] >= NEAR * min(picture.shape[:2])
        yield Row(found.attack_score, attack, near, camera, typology_angle(picture, found.face))


def live_pictures(path: Path) -> Iterator[np.ndarray]:
    files = media_files(path) if path.is_dir() else [path]
    for file in files[:: -(-len(files) // _LIVE_FILES)]:
        yield from sample_video(file, _LIVE_FRAMES) if is_video(file) else [load_image(file)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list")
    parser.add_argument("--pad", action="append")
    parser.add_argument("--pack", default="standard")
    parser.add_argument("--live", type=Path, action="append", default=[])
    args = parser.parse_args()
    pipeline = edgefr.Verifier(pack=args.pack, pad=args.pad).pipeline
    threshold = pipeline.pack.attack_threshold
    if threshold is None:
        parser.error("these PAD models have no threshold together")
    rows = [
        row
        for item in read_presentations(args.list)
        for picture in item.frames()
        for row in scored(pipeline, picture, item.attack, item.subject)
    ]
    scores, attack, near, cameras, _ = map(np.array, zip(*rows, strict=True))
    live = {"near faces of the list": [row for row in rows if row.near and not row.attack]}
    for path in args.live:
        live[path.name] = [row for picture in live_pictures(path) for row in scored(pipeline, picture, False, "")]
    alarms = {name: false_alarms(members, threshold) for name, members in live.items()}
    found = figures(scores, attack, near, cameras, threshold)
    print(json.dumps({"frames": len(rows), **found, "false_alarms": alarms}))


if __name__ == "__main__":
    main()
