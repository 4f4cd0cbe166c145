"""A pack's error rates over all pairs of photos: `python -m bench.all_pairs --pack embedded FOLDER|LIST ...`."""

from __future__ import annotations

import argparse

import numpy as np

import edgefr
from edgefr.tools.evaluate.embeddings import embed_photos
from edgefr.tools.evaluate.pair_lists import read_photos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--pack", default="embedded")
    args = parser.parse_args()
    verifier = edgefr.Verifier(pack=args.pack)
    threshold = verifier.pack.match_threshold
    print(f"| Photos | No face | Score and FNMR at FMR 0.1% | Top impostor | FMR and FNMR at {threshold} |")
    print("|---|--:|--:|--:|--:|")
    for source in args.photos:
        photos = read_photos(source)
        found = embed_photos(verifier.pipeline, (photo.path for photo in photos))
        subjects = np.array([photo.subject for photo in photos if photo.path in found])
        embeddings, (first, second) = np.array(list(found.values())), np.triu_indices(len(found), 1)
        scores, same = (embeddings @ embeddings.T)[first, second], subjects[first] == subjects[second]
        genuine, impostor = scores[same], scores[~same]
        missed, level = len(photos) - len(found), np.quantile(impostor, 0.999, method="higher")
        own = (
            f"{(impostor >= threshold).sum()} of {len(impostor)}; {(genuine < threshold).mean():.1%} of {len(genuine)}"
        )
        print(f"| {source} | {missed} | {level:.3f}; {(genuine <= level).mean():.1%} | {impostor.max():.3f} | {own} |")


if __name__ == "__main__":
    main()
