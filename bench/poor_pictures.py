"""How often poor photos of strangers match, with and without the quality limits for references.

    python -m bench.poor_pictures --london DIR --lfw DIR --cache DIR [--pack standard] [--fit]

The collapse directions come from the London portraits, and their scale and the limits from LFW's first five folds.
So LFW is measured on its last five folds, and each half of London with directions from the other half.
`--fit` writes the directions from all of London to edgefr/assets/collapse.json.
"""

from __future__ import annotations

import argparse
import pickle
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

import edgefr
from bench.degradations import DEGRADATIONS
from edgefr.core.results import Face
from edgefr.engine.collapse import DIRECTIONS_FILE, Collapse, Direction, read_directions
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.quality import judge_reference
from edgefr.media.images import load_image
from edgefr.tools.evaluate.pair_lists import read_pairs

LFW_PLAIN, LFW_DEGRADED = 1600, 100  # people drawn from all ten folds
_HEAD = np.s_[60:560, 120:560]  # of a London portrait of 675×675; the rest would only cost time
# Each of these degradations gives one direction, under its problem's name. The others only test them.
FITTED = {
    "defocus": "blurred",
    "motion": "blurred",
    "upright motion": "blurred",
    "rising motion": "blurred",
    "falling motion": "blurred",
    "grain": "noisy",
    "over-exposure": "overexposed",
    "dim light": "dark",
    "haze": "washed_out",
    "pixelated": "pixelated",
    "JPEG": "pixelated",
    "photocopy": "photocopied",
    "sunglasses": "covered",
}


@dataclass
class Sample:
    face: Face
    crop: np.ndarray
    embedding: np.ndarray

    def problems(self, collapse: Collapse) -> tuple[str, ...]:
        return judge_reference(self.crop, collapse.pulls(self.embedding), self.face.box[2])


Samples = list[Sample | None]  # one for each photo; None where no face was found
Degraded = dict[tuple[str, str], Samples]  # by degradation and strength


def sampled(pipeline: Pipeline, cache: Path, photos: Iterable[np.ndarray]) -> Samples:
    if not cache.exists():
        samples: list[tuple[Face, np.ndarray, np.ndarray] | None] = []
        for photo in photos:
            try:
                face, crop = pipeline.main_face(photo, "the photo")
                samples.append((face, crop, pipeline.embed([crop])[0, 0]))
            except edgefr.InputError:
                samples.append(None)
        cache.parent.mkdir(parents=True, exist_ok=True)
        cache.write_bytes(pickle.dumps(samples))
    return [item and Sample(*item) for item in pickle.loads(cache.read_bytes())]


def degraded(pipeline: Pipeline, cache: Path, photos: Sequence[np.ndarray]) -> tuple[list[Sample], Degraded]:
    """The photos' own samples, and those of each degradation."""
    found = [pair for pair in zip(photos, sampled(pipeline, cache / "clean", photos), strict=True) if pair[1]]
    return [clean for _, clean in found], {
        (name, str(strength)): sampled(
            pipeline, cache / f"{name} {strength}", (degrade(photo, clean.face, strength) for photo, clean in found)
        )
        for name, (degrade, strengths) in DEGRADATIONS.items()
        for strength in strengths
    }


def fit(clean: Sequence[Sample], poor: Degraded, people: slice, ordinary: np.ndarray) -> list[Direction]:
    """Each direction is the mean of what a degradation adds to an embedding. Stronger changes weigh more."""
    directions = []
    for name, problem in FITTED.items():
        added = np.array(
            [
                after.embedding - (after.embedding @ before.embedding) * before.embedding
                for (kind, _), samples in poor.items()
                for before, after in zip(clean[people], samples[people], strict=True)
                if kind == name and after
            ],
            np.float64,
        )
        weights = np.square(added).sum(axis=1) @ added
        weights /= (ordinary @ weights).std()
        directions.append(Direction(problem, round(float((ordinary @ weights).mean()), 2), weights.round(2).tolist()))
    return directions


def matches(samples: Iterable[Sample | None], threshold: float) -> int:
    embeddings = np.array([sample.embedding for sample in samples if sample], ndmin=2)
    return int(np.triu(embeddings @ embeddings.T >= threshold, 1).sum())


def cell(samples: Samples, judges: Sequence[Collapse], threshold: float) -> str:
    """Photo n is judged by judge n, round and round."""
    kept = [item for n, item in enumerate(samples) if item and not item.problems(judges[n % len(judges)])]
    return f"{matches(samples, threshold)} | {matches(kept, threshold)} | {len(kept)}"


def lfw_photos(folder: Path) -> tuple[list[Path], list[Path], list[Path]]:
    """One photo a person: from the first five folds, from the last five, and others of the last five to degrade."""
    people: dict[Path, tuple[Path, int]] = {}
    for pair in read_pairs(folder / "pairs.txt", folder / "images"):
        for path in (pair.first, pair.second):
            people.setdefault(path.parent, (path, int(pair.fold)))
    photos = list(people.values())
    np.random.default_rng(0).shuffle(photos)
    plain, others = photos[:LFW_PLAIN], photos[LFW_PLAIN : LFW_PLAIN + LFW_DEGRADED]
    return (
        [path for path, fold in plain if fold < 5],
        [path for path, fold in plain if fold >= 5],
        [path for path, fold in others if fold >= 5],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--london", type=Path, required=True, help="the folder of NNN_neutral.jpg")
    parser.add_argument("--lfw", type=Path, required=True, help="the folder of pairs.txt and images")
    parser.add_argument("--cache", type=Path, required=True, help="a folder of your own, in which the faces are kept")
    parser.add_argument("--pack", default="standard")
    parser.add_argument("--fit", action="store_true")
    args = parser.parse_args()
    pipeline = edgefr.Verifier(pack=args.pack, threads=1).pipeline
    cache, threshold = args.cache / pipeline.pack.name, pipeline.pack.match_threshold

    tuning, held_out, to_degrade = lfw_photos(args.lfw)
    portraits = [load_image(path)[_HEAD].copy() for path in sorted(args.london.glob("*_neutral.jpg"))]
    clean, london = degraded(pipeline, cache / "london", portraits)
    ordinary = sampled(pipeline, cache / "lfw first folds", map(load_image, tuning))
    embeddings = np.array([sample.embedding for sample in ordinary if sample])
    directions = fit(clean, london, slice(None), embeddings)
    if args.fit:
        listed = read_directions() | {pipeline.pack.embedder.manifest.sha256: directions}
        DIRECTIONS_FILE.write_bytes(msgspec.json.encode(listed).replace(b'{"problem"', b'\n{"problem"') + b"\n")
    whole = Collapse(directions)
    other_half = [Collapse(fit(clean, london, slice(start, None, 2), embeddings)) for start in (1, 0)]

    unseen = sampled(pipeline, cache / "lfw last folds", map(load_image, held_out))
    for title, samples in (("first", ordinary), ("last", unseen)):
        refused = Counter(cause for item in samples for cause in (item.problems(whole)[:1] if item else ["no face"]))
        print(f"LFW's {title} five folds: {1 - refused.total() / len(samples):.2%} of {len(samples)} enrol; {refused}")

    _, lfw = degraded(pipeline, cache / "lfw", [load_image(path) for path in to_degrade])
    print(f"\nStrangers' pairs that match, of {len(clean)} London portraits and {len(to_degrade)} LFW photos:\n")
    print("| Degradation | London, no limits | With limits | Enrolled | LFW, no limits | With limits | Enrolled |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for key in london:
        print(
            f"| {' '.join(key)} | {cell(london[key], other_half, threshold)} | {cell(lfw[key], [whole], threshold)} |"
        )


if __name__ == "__main__":
    main()
