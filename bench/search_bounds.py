"""Derives the thresholds of a search for one embedder: `python -m bench.search_bounds LFW_IMAGES LONDON [--write]`.

LFW has enough people to reach an FMR of one in a million, but its photos differ in pose and light, which keeps
strangers apart. London's frontal portraits are like a gate's, and too few. So the thresholds are LFW's, at the top of
the 95% interval, raised by the most that London's impostor scores lie above LFW's wherever London can measure that.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np

import edgefr
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.quality import reference_problems
from edgefr.gallery.thresholds import BOUNDS_FILE
from edgefr.models.pack import Bounds
from edgefr.tools.evaluate.calibration import fmr_bounds, score_histograms
from edgefr.tools.evaluate.embeddings import embedded_faces
from edgefr.tools.evaluate.identification import identification_rates
from edgefr.tools.evaluate.pair_lists import read_photos

Faces = tuple[np.ndarray, np.ndarray]
LEAST_FMR = 1e-6  # past this, LFW's few remaining pairs are mostly twins and doubtful labels
COMPARED_AT = (0.1, 0.03, 0.01)  # London's 1,275 pairs of people give about 13 at the last
# Folders of LFW that are one person under two names. Model-labelled, from the names and not from the faces.
ALIASES = {
    "Chyung_Dai-chul": "Dai_Chul_Chyung",
    "Cristina_Fernandez": "Cristina_Kirchner",
    "Felipe_De_Borbon": "Prince_Felipe",
    "Hasan_Wirayuda": "Hassan_Wirajuda",
    "John_Barnett": "John_Burnett",
    "John_Gruden": "Jon_Gruden",
    "Joseph_Blatter": "Sepp_Blatter",
    "Mireya_Elisa_Moscoso_Rodriguez": "Mireya_Moscoso",
    "Nan_Wang": "Wang_Nan",
    "Odai_Hussein": "Uday_Hussein",
}


def enrollable(pipeline: Pipeline, folder: Path) -> Faces:
    """Returns the embeddings of the photos that would enrol, and the number of each one's person."""
    subjects = {photo.path: ALIASES.get(photo.subject, photo.subject) for photo in read_photos(folder)}
    kept = {
        path: embedding
        for path, face, crop, embedding in embedded_faces(pipeline, subjects)
        if not reference_problems(crop, embedding, pipeline.pack, face.box[2])
    }
    return np.array(list(kept.values())), np.unique([subjects[path] for path in kept], return_inverse=True)[1]


def score_at(histogram: np.ndarray, fmr: float) -> float:
    return 1 - 2 * np.searchsorted(histogram[::-1].cumsum(), fmr * histogram.sum()) / len(histogram)


def derive(lfw: Faces, portraits: Faces) -> Bounds:
    (wild, people), (frontal, sitters) = (
        (score_histograms(*faces)[1], len(set(faces[1]))) for faces in (lfw, portraits)
    )
    gaps = [score_at(frontal, fmr) - score_at(wild, fmr) for fmr in COMPARED_AT]
    print(f"{wild.sum():,} pairs of {people:,} people, and {frontal.sum():,} frontal pairs of {sitters}")
    print(f"at FMRs of {COMPARED_AT}, the frontal scores are higher by {np.round(gaps, 4)}")
    lift = max(0, *gaps)
    return tuple((fmr, round(score + lift, 4)) for fmr, score in fmr_bounds(wild, people) if fmr >= LEAST_FMR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lfw", type=Path)
    parser.add_argument("portraits", type=Path)
    parser.add_argument("--embedder", help="one that was trained on neither set; default: the standard pack's")
    parser.add_argument("--write", action="store_true", help=f"into {BOUNDS_FILE.name}")
    args = parser.parse_args()
    pipeline = edgefr.Verifier("cpu", embedder=args.embedder).pipeline
    bounds = derive(lfw := enrollable(pipeline, args.lfw), enrollable(pipeline, args.portraits))
    print(*(f"FMR {fmr:.2e}: {score:.4f}" for fmr, score in bounds), sep="\n")
    if args.write:
        known = json.loads(BOUNDS_FILE.read_text()) | {pipeline.pack.embedder.manifest.sha256: bounds}
        BOUNDS_FILE.write_text(json.dumps(known) + "\n")
    print("as `edgefr eval identify` measures it, but with each person under one name:")
    for row in identification_rates(*lfw, pipeline.pack, 0.001, [100, 300, 500, 1000]):
        for policy in filter(row.get, ("held_out", "pack")):
            print(row["size"], policy, *(f"{key} {row[policy][key]:.4f}" for key in ("threshold", "fpir", "fnir")))


if __name__ == "__main__":
    main()
