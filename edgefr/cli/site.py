"""Fitting edgefr to a site: `settings`, `record` and `calibrate`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgefr.cli.common import (
    DONE,
    SOURCE_HELP,
    Arguments,
    Commands,
    add_command,
    open_pack,
    open_verifier,
    progress,
    report,
    settings_of,
)
from edgefr.cli.text import with_interval
from edgefr.core.errors import InputError


def add_commands(commands: Commands) -> None:
    add_command(commands, "settings", settings)

    parser = add_command(commands, "record", record)
    parser.add_argument(
        "source", metavar="SOURCE", nargs="?", help=f"{SOURCE_HELP}; default: the settings' camera, or 0"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="clips are added to it")
    parser.add_argument("--label", choices=("bonafide", "attack"), required=True)
    parser.add_argument("--subject", required=True, help="whose face it is, also in an attack: a code will do")
    parser.add_argument("--species", help="the kind of attack, such as print or screen")
    parser.add_argument("--seconds", type=float, default=4, help="from the first face; default: 4")

    parser = add_command(commands, "calibrate", calibrate)
    parser.add_argument(
        "data", metavar="DATA", help="for --fmr, photos by subject (a folder or a list); else a PAD list"
    )
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--fmr", type=float, help="the false match rate to stay under, such as 0.001")
    target.add_argument("--bpcer", type=float, help="the rate of false PAD alarms to stay under")
    target.add_argument("--apcer", type=float, help="the rate of missed attacks to stay under, for each species")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="the pack to write")


def settings(args: Arguments) -> int:
    """Print the default settings, or those of --settings, as a file with a comment on each."""
    found = settings_of(args)
    report(args, found.to_dict(), found.to_toml())
    return DONE


def record(args: Arguments) -> int:
    """Record a labelled clip from the site's camera, to fine-tune or calibrate on."""
    from edgefr.tools.record import record_clip

    if args.species and args.label == "bonafide":
        raise InputError("--species is for attacks, and the label is bonafide")
    pipeline, species = open_verifier(args).pipeline, (args.species or "attack") if args.label == "attack" else ""
    source = args.source or pipeline.settings.camera.source or 0
    progress(f"recording {args.seconds:g} seconds from the first face")
    path, frames = record_clip(pipeline, source, args.output, args.subject, species, args.seconds)
    report(args, {"path": str(path), "frames": frames}, f"wrote {path}: {frames} frames")
    return DONE


def calibrate(args: Arguments) -> int:
    """Set a threshold on a site's own data, and write a pack that is bound to these model files."""
    from edgefr.models.pack import save_pack
    from edgefr.tools.evaluate.calibration import calibrate_attack, calibrate_match
    from edgefr.tools.evaluate.pad_lists import read_presentations
    from edgefr.tools.evaluate.pair_lists import read_photos

    if (args.output / "pack.json").exists() and Path(
        getattr(args, "pack", "standard")
    ).resolve() != args.output.resolve():
        raise InputError(
            f"{args.output} holds a pack whose thresholds would be lost: add to it with --pack {args.output}"
        )
    verifier = open_verifier(args)
    if args.fmr is not None:
        found = calibrate_match(verifier.pipeline, read_photos(args.data), args.fmr)
        pack = replace(open_pack(args), match=found)
    else:
        name = "apcer" if args.bpcer is None else "bpcer"
        found = calibrate_attack(verifier.pipeline, read_presentations(args.data), name, getattr(args, name))
        pack = replace(open_pack(args), attack=found)
    save_pack(pack, args.output)
    data = {
        "threshold": found.threshold,
        **{name: rate[0] for name, rate in found.rates.items()},
        "intervals": {name: rate[1:] for name, rate in found.rates.items()},
        "data": found.data,
        "folder": str(args.output),
        "pack": verifier.pack.name,
        "backend": verifier.backend,
    }
    lines = [f"{name.upper()} {with_interval(rate[0], rate[1:])}" for name, rate in found.rates.items()]
    report(
        args, data, f"threshold {found.threshold:.4g}, from {found.data}", *lines, f"use it with --pack {args.output}"
    )
    return DONE
