"""PAD on cameras that had no part in setting the threshold: `python -m bench.pad_cameras LIST [--pad NAME ...]`.

The list's `subject` is the camera. Intervals come from drawing whole cameras with replacement.
"""

from __future__ import annotations

import argparse
import json

import numpy as np

import edgefr
from edgefr.tools.evaluate.pad import analyses
from edgefr.tools.evaluate.pad_lists import read_presentations
from edgefr.tools.evaluate.rates import Curve

NEAR = 0.2  # a face's width over the frame's short side, from which a gate decides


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list")
    parser.add_argument("--pad", action="append")
    args = parser.parse_args()
    pipeline, items = edgefr.Verifier(pad=args.pad).pipeline, read_presentations(args.list)
    sides = (min(frame.shape[:2]) for item in items for frame in item.frames())
    rows = [
        (frame.attack_score, item.attack, frame.face.box[2] >= NEAR * side, item.subject)
        for (item, frame), side in zip(analyses(pipeline, items), sides, strict=True)
        if frame.face is not None
    ]
    found = figures(*map(np.array, zip(*rows, strict=True)), pipeline.pack.attack_threshold)
    print(json.dumps({"frames": len(rows), **found}))


if __name__ == "__main__":
    main()
