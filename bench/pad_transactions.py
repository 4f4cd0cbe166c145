"""How transactions end on each frame of a PAD list: `python -m bench.pad_transactions LIST [--pad NAME ...]`.

Each frame is played as a short clip, with a hand's shake and a sensor's noise, against its own face as the reference.
A shaken still is no live person, so presence is not checked: `bench.presence` measures that. Only the capture zone,
the quality limits and PAD stand between an attack and an accept.
"""

from __future__ import annotations

import argparse
import json
from collections import Counter
from collections.abc import Iterator

import cv2
import numpy as np

import edgefr
from edgefr.tools.evaluate.pad_lists import read_presentations

_FRAMES = 14
_SHAKE = 0.004  # of the frame's short side


def shaken(picture: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    height, width = picture.shape[:2]
    noise = random.integers(-2, 3, (height + _FRAMES, width, 1), np.int16)
    for index in range(_FRAMES):
        move = np.hstack([np.eye(2), np.round(random.normal(0, _SHAKE * min(height, width), (2, 1)))])
        moved = cv2.warpAffine(picture, move, (width, height), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        yield (moved + noise[index : index + height]).clip(0, 255).astype(np.uint8)


def outcome(verifier: edgefr.Verifier, picture: np.ndarray, random: np.random.Generator) -> str:
    try:
        transaction = verifier.transaction(picture, explain="never")
    except edgefr.InputError:
        return "no_reference"
    for index, frame in enumerate(shaken(picture, random)):
        if transaction.push(frame, index / 30, recorded=True).decision:
            break
    return str(transaction.finish().outcome)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("list")
    parser.add_argument("--pad", action="append")
    args = parser.parse_args()
    verifier = edgefr.Verifier(pad=args.pad, settings=edgefr.Settings(decision={"presence": False}))
    counts: dict[str, Counter[str]] = {"attack": Counter(), "bonafide": Counter()}
    for item in read_presentations(args.list):
        for picture in item.frames():  # each gets the same shake, however many frames the others took
            counts["attack" if item.attack else "bonafide"][outcome(verifier, picture, np.random.default_rng(0))] += 1
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
