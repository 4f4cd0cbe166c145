"""`import` and `onnx`."""

from __future__ import annotations

from pathlib import Path

from edgefr.cli.common import DONE, Arguments, Commands, add_command, report
from edgefr.core.errors import InputError
from edgefr_export.commands.training import model_folders


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "import", import_checkpoint)
    parser.add_argument("kind", choices=("lmfd", "elasticface", "curricularface"))
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True)

    parser = add_command(commands, "onnx", onnx)
    parser.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a training run's folder or its checkpoint")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True)
    parser.add_argument("--compact", action="store_true", help="store the weights as float16, at half the size")
    parser.add_argument("--name", help="for the manifest; default: the folder's")
    parser.add_argument("--threshold", type=float, help="for the manifest; default: that of the held-out data")
    parser.add_argument("--licence", help="terms to add to those that the run inherited")


def import_checkpoint(args: Arguments) -> int:
    """Convert a paper's published checkpoint, without running any code in it."""
    from edgefr_export.exporting import export_model
    from edgefr_export.importing import PUBLISHED, import_network

    published = PUBLISHED[args.kind]
    network = import_network(args.kind, args.checkpoint)
    manifest = export_model(
        network, args.output, f"{published.source}: {args.checkpoint.name}", licence=published.licence
    )
    note = "it has no threshold, so it scores and explains, but decides only once it is calibrated"
    report(args, {"folder": str(args.output), "sha256": manifest.sha256}, f"wrote {args.output}; {note}")
    return DONE


def onnx(args: Arguments) -> int:
    """Export the best epoch of a training run, finished or not."""
    import msgspec

    from edgefr_export.exporting import export_trained
    from edgefr_export.loop import CHECKPOINT, State, read_checkpoint
    from edgefr_export.networks import Config, build

    if args.threshold is not None and not 0 < args.threshold < 1:
        raise InputError(f"expected a threshold between 0 and 1, got {args.threshold}")
    path = args.checkpoint / CHECKPOINT if args.checkpoint.is_dir() else args.checkpoint
    stored = read_checkpoint(path)
    if not isinstance(stored, dict) or stored.get("format") != 1:
        raise InputError(f"{path} is not a checkpoint of edgefr-export: for a published one, use `import`")
    state = State(**stored["state"])
    if not state.best_weights:
        raise InputError(f"{path} has not finished an epoch yet")
    network = build(msgspec.convert(stored["identity"]["network"], Config), model_folders(args))
    named = {key: value for key in ("name", "threshold") if (value := getattr(args, key)) is not None}
    result = export_trained(network, state, args.output, compact=args.compact, licence=args.licence, **named)
    report(args, result, f"wrote epoch {result['best_epoch']} to {args.output}; licence: {result['licence']}")
    return DONE
