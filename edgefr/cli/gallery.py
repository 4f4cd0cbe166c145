"""`gallery add`, `remove` and `list`, `key`, and `eval identify`."""

from __future__ import annotations

from typing import Any

from edgefr.cli.common import (
    DONE,
    FAULT,
    OTHER_VERDICT,
    Arguments,
    Commands,
    add_command,
    check_plots,
    open_gallery,
    open_verifier,
    progress,
    report,
)
from edgefr.cli.text import with_interval
from edgefr.core.errors import InputError

_POLICY_TITLES = {
    "held_out": "at thresholds set on the other half of the subjects",
    "pack": "at the pack's thresholds, which a gate uses",
    "one_to_one": "at the 1:1 threshold, for comparison",
}


def add_commands(commands: Commands) -> None:
    group = commands.add_parser("gallery", help="Enrol the people whom `identify` searches among.")
    actions = group.add_subparsers(required=True)
    adding, removing, listing = (
        add_command(actions, name, run) for name, run in (("add", add), ("remove", remove), ("list", list_entries))
    )
    for parser in (adding, removing, listing):
        parser.add_argument("gallery", metavar="DIR", help="the gallery's folder")
    adding.add_argument(
        "photos", metavar="PHOTOS", nargs="+", help="photos, saved references, folders, or lists of image_path,subject"
    )
    adding.add_argument("--subject", help="of a single photo; default: the file's name")
    adding.add_argument("--expires", metavar="WHEN", default="", help="such as 12h, 7d or 2030-01-31T18:00Z")
    adding.add_argument("--keep-image", action="store_true", help="store each face's picture, for officers to see")
    adding.add_argument("--replace", action="store_true", help="enrol anew any subject who is enrolled already")
    removing.add_argument("subjects", metavar="SUBJECT", nargs="+")

    add_command(commands, "key", key).add_argument("file", metavar="FILE")


def add_evaluation(kinds: Commands) -> None:
    parser = add_command(kinds, "identify", eval_identify)
    parser.add_argument("photos", metavar="PHOTOS", help="photos by subject: a folder or a list")
    parser.add_argument("--sizes", type=int, nargs="+", metavar="N", help="up to a quarter of the subjects")
    parser.add_argument("--seed", type=int, choices=range(1000), metavar="N", default=0, help="of the random draws")
    parser.add_argument("--plot", metavar="FILE", help="write a picture")


def add(args: Arguments) -> int:
    """Enrol photos into a gallery, which is made if it is new.

    The status is 1 if some photos were refused, and 2 if all were.
    """
    from tqdm import tqdm

    from edgefr.gallery.entries import expiry_time, parse_expiry
    from edgefr.gallery.thresholds import largest_gallery
    from edgefr.tools.bulk_enrolment import Refusal, enroll_all, read_applicants

    expiry_time(expires := parse_expiry(args.expires))
    applicants = [applicant for source in args.photos for applicant in read_applicants(source)]
    if args.subject is not None:
        if len(applicants) > 1:
            raise InputError(f"--subject is for one photo, and there are {len(applicants)}")
        applicants = [applicants[0]._replace(subject=args.subject)]
    added, refused, verifier = [], [], open_verifier(args)
    embedder, pipeline = verifier.pack.embedder.manifest, verifier.pipeline
    with verifier, open_gallery(args, create=True) as gallery:
        gallery.check_embedder(embedder.sha256)
        with tqdm(applicants, "enrolling", unit="photo", leave=False, disable=None) as shown:
            results = enroll_all(verifier, gallery, shown, expires, args.keep_image, args.replace)
            for number, result in enumerate(results, 1):
                with tqdm.external_write_mode():
                    if isinstance(result, Refusal):
                        refused.append({"path": str(result.path), "subject": result.subject, "cause": result.cause})
                        progress(f"refused {result.path}: {result.cause}")
                    else:
                        added.append(result)
                    if shown.disable and number % 50 == 0:  # a log file gets lines, in place of a bar
                        progress(f"{number} of {len(applicants)} photos")
        size = len(gallery)
    largest = largest_gallery(embedder.sha256, verifier.pack.match, verifier.settings.gallery.max_fpir)
    lines = [
        f"{result.subject} seems to be enrolled already as {twin.subject} (score {twin.score:.2f}): a gate refers both"
        for result in added
        for twin in result.duplicates
    ]
    lines.append(f"added {len(added)} and refused {len(refused)}; {gallery.name} now has {size}")
    if size > largest:
        lines.append(f"this pack's calibration supports {largest:,} entries, so every search will be referred")
    data = {"added": [item.to_dict() for item in added], "refused": refused, "size": size, "largest_gallery": largest}
    report(args, data | dict(pipeline.crop_origin(pipeline.pack.embedder)), *lines)
    return DONE if not refused else OTHER_VERDICT if added else FAULT


def remove(args: Arguments) -> int:
    """Erase subjects from a gallery."""
    subjects = list(dict.fromkeys(args.subjects))
    with open_gallery(args) as gallery:
        if unknown := [subject for subject in subjects if subject not in gallery]:
            raise InputError(f"{unknown[0]!r} is not enrolled in the gallery {gallery.name}, so nobody was removed")
        for subject in subjects:
            gallery.remove(subject)
        size = len(gallery)
    report(args, {"removed": subjects, "size": size}, f"removed {len(subjects)}; {gallery.name} now has {size}")
    return DONE


def list_entries(args: Arguments) -> int:
    """List a gallery's subjects, and check that no entry was altered."""
    with open_gallery(args) as gallery:
        gallery.check()
        entries = [entry.to_dict() for entry in gallery.entries()]
    lines = [
        f"{entry['subject']:30} expires {entry['expires'] or 'never'}{', with a picture' * entry['has_image']}"
        for entry in entries
    ]
    report(args, {"entries": entries, "size": len(entries)}, *lines, f"{gallery.name} has {len(entries)}")
    return DONE


def key(args: Arguments) -> int:
    """Write a new random key, to encrypt galleries, references and evidence with."""
    from edgefr.core.encryption import write_new_key

    write_new_key(args.file)
    report(args, {"path": args.file}, f"wrote {args.file}: use it with --key-file, and keep a copy somewhere safe")
    return DONE


def _rates_line(size: int, rates: dict[str, Any] | None) -> str:
    if rates is None:
        return f"{size:7,}  too little data for a threshold, so every search is referred"
    cells = (
        f"{name.upper()} {'no data' if rates[name] is None else with_interval(rates[name], rates['intervals'][name])}"
        for name in ("fpir", "fnir")
    )
    return f"{size:7,}  threshold {rates['threshold']:.3f}, {', '.join(cells)}"


def eval_identify(args: Arguments) -> int:
    """False positive and false negative identification rates against the gallery's size, with 95% intervals."""
    from edgefr.tools.evaluate.identification import evaluate_identification
    from edgefr.tools.evaluate.pair_lists import read_photos

    check_plots(args.plot)
    photos, pipeline = read_photos(args.photos), open_verifier(args).pipeline
    data = evaluate_identification(pipeline, photos, args.sizes, args.seed)
    if args.plot:
        from edgefr.tools.evaluate.identification_plot import plot_identification

        plot_identification(data, f"Pack {pipeline.pack.name}", args.plot)
    left_out = f"{data['no_face']} with no face and {data['refused']} poor ones are left out"
    lines = [f"{data['photos']} photos of {data['subjects']} subjects; {left_out}"]
    for policy, title in _POLICY_TITLES.items():
        lines += [f"entries  {title}", *(_rates_line(row["size"], row[policy]) for row in data["sizes"])]
    report(args, data | dict(pipeline.crop_origin(pipeline.pack.embedder)), *lines)
    return DONE
