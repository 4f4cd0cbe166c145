"""`compare`, `explain` and `enroll`."""

from __future__ import annotations

from pathlib import Path

from edgefr.cli.common import (
    DONE,
    OTHER_VERDICT,
    Arguments,
    Commands,
    add_band_options,
    add_command,
    check_plots,
    open_verifier,
    report,
)
from edgefr.cli.text import explanation_lines, score_text
from edgefr.core.errors import InputError


def add_commands(commands: Commands) -> None:
    comparing, explaining = add_command(commands, "compare", compare), add_command(commands, "explain", explain)
    for parser in (comparing, explaining):
        parser.add_argument("first", metavar="A", help="a photo or a saved reference")
        parser.add_argument("second", metavar="B", help="a photo or a saved reference")
        parser.add_argument("--aligned", action="store_true", help="take both images as finished 112x112 crops")
    add_band_options(explaining)
    explaining.add_argument(
        "--where", type=int, nargs="?", const=3, default=0, metavar="N", help="map where the top N bands matter (3)"
    )
    explaining.add_argument("--plot", metavar="FILE", help="write a picture: PNG, JPEG, SVG or PDF")

    parser = add_command(commands, "enroll", enroll)
    parser.add_argument("photo", metavar="PHOTO")
    parser.add_argument("-o", "--output", metavar="FILE", required=True)
    parser.add_argument("--no-image", action="store_true", help="store no picture; explains only the default bands")


def compare(args: Arguments) -> int:
    """Compare the faces in two photos, with no attack check."""
    result = open_verifier(args).compare(args.first, args.second, aligned=args.aligned)
    verdict = {True: "match", False: "no match", None: "no verdict"}[result.match]
    score = score_text("score", result.score, result.threshold, result.fmr, result.fmr_is_bound)
    report(args, result.to_dict(), f"{verdict}: {score}")
    return DONE if result.match else OTHER_VERDICT


def explain(args: Arguments) -> int:
    """Show each frequency band's influence on the match score."""
    check_plots(args.plot, inputs=(args.first, args.second))
    verifier = open_verifier(args)
    result = verifier.explain(args.first, args.second, args.band, args.norm, aligned=args.aligned, where=args.where)
    if args.plot:
        result.plot(args.plot)
    report(args, result.to_dict(), *explanation_lines(result))
    return DONE


def enroll(args: Arguments) -> int:
    """Save a photo's face as a reference that only you can read."""
    from edgefr.media.images import is_image_file

    if is_image_file(Path(args.output)) or Path(args.output).resolve() == Path(args.photo).resolve():
        raise InputError(f"{args.output} is the photo or another image, which the reference would overwrite")
    verifier = open_verifier(args)
    reference = verifier.enroll(args.photo, keep_image=not args.no_image, prepare=True)
    reference.save(args.output, verifier.key)
    image = reference.crop is not None
    data = {"path": args.output, "image": image, **verifier.pipeline.crop_origin(verifier.pack.embedder)}
    report(args, data, f"wrote {args.output}, {'which holds a' if image else 'with no'} face image")
    return DONE
