"""`train-pad`, `fine-tune-pad` and `pad-lists`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from edgefr.cli.common import DONE, Arguments, Commands, add_command, report
from edgefr.core.errors import InputError
from edgefr_export.commands.training import (
    add_training_options,
    model_folders,
    open_pipeline,
    recipe_of,
    report_training,
    start_torch,
    starting_lineage,
    starting_model,
    starting_network,
)
from edgefr_export.recipe import Recipe

# The four rows of the paper's ablation: the frequency stream, the attention, and the loss.
ABLATIONS = {
    "rgb": (False, False, "bce"),
    "mfd": (True, False, "bce"),
    "ham": (True, True, "bce"),
    "full": (True, True, "focal"),
}
_FINE_TUNING = Recipe(epochs=10, optimizer="adamw", rate=1e-3, schedule="cosine", freeze_norms=True, workers=0)
_SITE_FRAMES = (160, 60, 80)  # the most to train on, to set the threshold and to test: it then takes under a minute
_DATASETS = ("oulu", "casia", "replay", "msu")


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "train-pad", train_pad)
    parser.add_argument(
        "list", nargs="?", metavar="LIST", help="a CSV list, or a folder with bonafide and attack folders"
    )
    parser.add_argument("--dev", metavar="LIST", help="stops training and sets the threshold; default: a fifth of LIST")
    presets = ("paper", "released", "lmfd-edge", "lmfd-dinov2", "lmfd-dinov2-0.3")
    parser.add_argument("--preset", choices=presets, help="default: paper")
    parser.add_argument("--ablation", choices=ABLATIONS, default="full", help="each adds a part to the one before")
    parser.add_argument("--backbone", metavar="NAME", help="a timm model, in place of the preset's")
    parser.add_argument("--no-pretrained", action="store_true", help="start from random weights, not ImageNet's")
    parser.add_argument("--from", dest="start", metavar="NAME|DIR", help="start from this LMFD model")
    parser.add_argument("--faces", type=Path, metavar="DIR", action="append", default=[], help="more bona fide faces")
    parser.add_argument("--simulate", action="store_true", help="add simulated prints, screens and cameras")
    parser.add_argument("--rooms", type=Path, metavar="DIR", action="append", default=[], help="its .hdr panoramas")
    parser.add_argument("--reuse", action="store_true", help="draw the samples once, and augment them in each epoch")
    parser.add_argument(
        "--bona-fide-weight", type=float, default=1, metavar="W", help="in the score's loss; default: 1"
    )
    parser.add_argument("--teacher", action="store_true", help="soften the added frames' labels by the pack's PAD")
    add_training_options(parser, Recipe())

    parser = add_command(commands, "fine-tune-pad", fine_tune_pad)
    parser.add_argument("list", metavar="CLIPS", help="the folder that `edgefr record` wrote, or any list")
    parser.add_argument("--from", dest="start", metavar="NAME|DIR", default="lmfd-dinov2", help="default: lmfd-dinov2")
    add_training_options(parser, _FINE_TUNING)

    parser = add_command(commands, "pad-lists", pad_lists)
    for name in _DATASETS:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR", help="that dataset's root")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True)


def train_pad(args: Arguments) -> int:
    """Train an LMFD-PAD model, by default with the paper's network and recipe."""
    from edgefr.tools.evaluate.pad_lists import read_presentations
    from edgefr_export.pad.faces import PadData, split
    from edgefr_export.pad.rooms import find_panoramas

    if args.start and (args.preset or args.backbone or args.ablation in ("rgb", "mfd")):
        raise InputError("--from fixes the network, so --preset, --backbone and --ablation rgb|mfd cannot go with it")
    if (args.preset or "").startswith("lmfd-dinov2") and (args.backbone or args.no_pretrained):
        raise InputError("lmfd-dinov2 has its own frozen backbone, so --backbone and --no-pretrained cannot go with it")
    if args.rooms and not args.simulate:
        raise InputError("--rooms is for the simulation: add --simulate")
    recipe, items = recipe_of(args), read_presentations(args.list) if args.list else []
    train, held_out = (items, read_presentations(args.dev)) if args.dev else split(items, 0.2, args.seed)
    options = (args.samples, find_panoramas(args.rooms), args.reuse, args.bona_fide_weight)
    data = PadData(train, held_out, args.faces, args.simulate, args.teacher, *options)
    device = start_torch(args)
    pipeline = open_pipeline(args, device=getattr(args, "device", "auto") if args.teacher else "cpu")

    from edgefr_export.networks.lmfd import PRESETS, Lmfd
    from edgefr_export.pad import train as training

    (mfd, ham, loss), preset = ABLATIONS[args.ablation], PRESETS[args.preset or "paper"]
    config = replace(preset, mfd=mfd, ham=ham, backbone=args.backbone or preset.backbone)
    network = starting_network(args, "pad") if args.start else Lmfd(config, not args.no_pretrained, model_folders(args))
    lineage = starting_lineage(args, network)
    result = training.train_pad(network, data, recipe, lineage, args.output, pipeline, device, loss)
    return report_training(args, result)


def fine_tune_pad(args: Arguments) -> int:
    """Fine-tune on a site's own clips. If that does worse on the clips that are held out, the start is kept."""
    from edgefr.cli.evaluate import rates_line
    from edgefr.models.manifest import write_model
    from edgefr.models.store import read_model
    from edgefr.tools.evaluate.pad import evaluate_pad
    from edgefr.tools.evaluate.pad_lists import check_apart, read_presentations
    from edgefr_export.pad.faces import PadData, split, thin

    rest, test = split(read_presentations(args.list), 0.25, args.seed)
    check_apart(rest, test)
    train, held_out, test = map(thin, (*split(rest, 0.25, args.seed), test), _SITE_FRAMES)
    # Simulated attacks stay in, so that the species which the site did not record are not forgotten.
    data = PadData(train, held_out, simulate=True, samples=args.samples or 192, reuse=True, listed_share=0.7)
    recipe, pipeline, device = recipe_of(args), open_pipeline(args), start_torch(args)

    from edgefr_export.exporting import load_network
    from edgefr_export.pad import train as training

    parent = starting_model(args, "pad")
    network: Any = load_network(parent)
    network.hold_to_start()
    lineage = starting_lineage(args, network)
    before = evaluate_pad(open_pipeline(args, pad=args.start), test, () if parent.manifest.threshold else held_out)
    result = training.train_pad(network, data, recipe, lineage, args.output, pipeline, device, "bce", parent)
    if not result:  # under torchrun, only the first process has one
        return DONE
    rates: dict[str, Any] = {
        "pack": evaluate_pad(pipeline, test).to_dict(),
        "before": before.to_dict(),
        "after": evaluate_pad(open_pipeline(args, pad=args.output), test).to_dict(),
    }
    # More attacks let through are never a fair price, whatever the mean of the two errors does.
    worse = [name for name in ("apcer", "acer", "eer") if rates["after"][name] > rates["before"][name]]
    notes = [f"on {len(test)} held-out files, by frame (`pack` is the PAD that the pack has now):"]
    if worse:
        write_model(args.output, replace(parent.manifest, threshold=before.threshold), read_model(parent))
        rates |= {"rejected": rates["after"], "after": rates["before"]}
        result["licence"] = parent.manifest.licence
    notes += [f"{name:8} {rates_line(figures)}" for name, figures in rates.items()]
    if worse:
        notes.append(f"tuning raised the {', '.join(worse).upper()}, so the model is {args.start}, unchanged")
    outcome = {"tuned": not worse, "test": [str(item.path) for item in test]}
    return report_training(args, result | rates | outcome, *notes)


def pad_lists(args: Arguments) -> int:
    """Write the lists for OULU-NPU's four protocols and, given all four datasets, the leave-one-dataset-out tests."""
    from edgefr_export.pad.protocols import write_protocols

    roots = {name: getattr(args, name) for name in _DATASETS if getattr(args, name)}
    folders = [str(folder) for folder in write_protocols(roots, args.output)]
    report(args, {"protocols": folders}, *(f"wrote {folder}/{{train,dev,test}}.csv" for folder in folders))
    return DONE
