"""What a backend's default precision changes, against fp32 on the same crops.

python -m bench.precision lfw/pairs.txt lfw/images PAD_LIST ...
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import edgefr
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.scores import similarity, unit
from edgefr.tools.evaluate.embeddings import aligned_crop
from edgefr.tools.evaluate.pad import score_presentations
from edgefr.tools.evaluate.pad_lists import read_presentations
from edgefr.tools.evaluate.pair_lists import Pair, read_pairs
from edgefr.tools.evaluate.pairs import fold_accuracies

_EXPLAINED = 200  # pairs
Line = tuple[str, ...]


def _embed(pipeline: Pipeline, crops: dict[Path, np.ndarray], quick: bool) -> np.ndarray:
    return unit(pipeline.run_in_batches_of(32, pipeline.pack.embedder, list(crops.values()), quick))


def _matching(sides: list[edgefr.Verifier], pairs: list[Pair], crops: dict[Path, np.ndarray]) -> Iterator[Line]:
    """One face of each pair is embedded as a reference is, and the other as a frame's."""
    rows = {path: row for row, path in enumerate(crops)}
    first, second = np.array([(rows[pair.first], rows[pair.second]) for pair in pairs]).T
    same, folds = np.array([pair.same for pair in pairs]), np.array([pair.fold for pair in pairs])
    names = np.unique([path.stem.rpartition("_")[0] for path in crops], return_inverse=True)[1]
    strangers, scores, false_matches = np.triu(names[:, None] != names), [], []
    for side in sides:
        references, frames = (_embed(side.pipeline, crops, quick) for quick in (False, True))
        scores.append(similarity(references[first], frames[second]))
        false_matches.append(np.count_nonzero((references @ frames.T >= side.pack.match_threshold) & strangers))
    yield "Accuracy", *(f"{np.mean(fold_accuracies(each, same, folds)):.2%}" for each in scores)
    yield f"False matches among {strangers.sum():,} impostor pairs", *map(str, false_matches)
    change = np.abs(scores[1] - scores[0])
    yield "A match score's mean and largest change", "", f"{change.mean():.4f}, {change.max():.4f}"


def _explaining(sides: list[edgefr.Verifier], pairs: list[Pair], crops: dict[Path, np.ndarray]) -> Line:
    def strongest(side: edgefr.Verifier, pair: Pair) -> int:
        bands = side.explain(crops[pair.first], crops[pair.second], aligned=True).bands
        return int(np.argmax([band.absolute for band in bands]))

    chosen = pairs[:: max(len(pairs) // _EXPLAINED, 1)]
    kept = sum(strongest(sides[0], pair) == strongest(sides[1], pair) for pair in chosen)
    return "Pairs whose strongest band stays the same", "", f"{kept} of {len(chosen)}"


def _attacks(sides: list[edgefr.Verifier], source: Path) -> Iterator[Line]:
    exact, ours = (score_presentations(side.pipeline, read_presentations(source)) for side in sides)
    for name, attack in (("APCER", True), ("BPCER", False)):
        alarms = [each.values[each.attack == attack] >= sides[0].pack.attack_threshold for each in (exact, ours)]
        yield (
            f"{name} on {source.parent.name}, of {len(alarms[0])}",
            *(f"{np.mean(each != attack):.2%}" for each in alarms),
        )
    change = np.abs(ours.values - exact.values)
    yield "An attack score's mean and largest change there", "", f"{np.nanmean(change):.4f}, {np.nanmax(change):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs")
    parser.add_argument("images")
    parser.add_argument("pad_lists", nargs="*", type=Path)
    parser.add_argument("--pack", default="standard")
    parser.add_argument("--backend")
    args = parser.parse_args()
    sides = [edgefr.Verifier(pack=args.pack, backend=args.backend, precision=each) for each in ("fp32", "auto")]
    pairs = read_pairs(args.pairs, args.images)
    paths = dict.fromkeys(path for pair in pairs for path in (pair.first, pair.second))
    crops = {path: crop for path in paths if (crop := aligned_crop(sides[0].pipeline, path)) is not None}
    pairs = [pair for pair in pairs if pair.first in crops and pair.second in crops]
    lines = [*_matching(sides, pairs, crops), _explaining(sides, pairs, crops)]
    lines += [line for source in args.pad_lists for line in _attacks(sides, source)]
    print(f"| | {sides[0].backend} | {sides[1].backend} |\n|---|--:|--:|")
    print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main()
