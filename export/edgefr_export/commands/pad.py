"""`train-pad`, `fine-tune-pad` and `pad-lists`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from edgefr.cli.common import DONE, Arguments, Commands, add_command, report
from edgefr.core.errors import InputError
from edgefr_export.commands.training import (
    add_training_options,
    open_pipeline,
    recipe_of,
    report_training,
    start_torch,
    starting_lineage,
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
_FINE_TUNING = Recipe(epochs=5, optimizer="adamw", rate=1e-4, schedule="cosine", freeze_norms=True)
_DATASETS = ("oulu", "casia", "replay", "msu")


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "train-pad", train_pad)
    parser.add_argument("list", metavar="LIST", help="a CSV list, or a folder with bonafide and attack folders")
    parser.add_argument("--dev", metavar="LIST", help="stops training and sets the threshold; default: a fifth of LIST")
    parser.add_argument("--preset", choices=("paper", "released", "lmfd-edge"), help="default: paper")
    parser.add_argument("--ablation", choices=ABLATIONS, default="full", help="each adds a part to the one before")
    parser.add_argument("--backbone", metavar="NAME", help="a timm model, in place of the preset's")
    parser.add_argument("--no-pretrained", action="store_true", help="start from random weights, not ImageNet's")
    parser.add_argument("--from", dest="start", metavar="NAME|DIR", help="start from this LMFD model")
    parser.add_argument("--faces", type=Path, metavar="DIR", action="append", default=[], help="more bona fide faces")
    parser.add_argument("--simulate", action="store_true", help="add simulated prints, screens and cameras")
    parser.add_argument("--teacher", action="store_true", help="soften the labels of those two by the pack's PAD")
    add_training_options(parser, Recipe())

    parser = add_command(commands, "fine-tune-pad", fine_tune_pad)
    parser.add_argument("list", metavar="CLIPS", help="the folder that `edgefr record` wrote, or any list")
    parser.add_argument("--from", dest="start", metavar="NAME|DIR", default="lmfd-edge", help="default: lmfd-edge")
    add_training_options(parser, _FINE_TUNING)

    parser = add_command(commands, "pad-lists", pad_lists)
    for name in _DATASETS:
        parser.add_argument(f"--{name}", type=Path, metavar="DIR", help="that dataset's root")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True)


def train_pad(args: Arguments) -> int:
    """Train an LMFD-PAD model, by default with the paper's network and recipe."""
    from edgefr.tools.evaluate.pad_lists import read_presentations
    from edgefr_export.pad.faces import PadData, split

    if args.start and (args.preset or args.backbone or args.ablation != "full"):
        raise InputError("--from fixes the network, so --preset, --backbone and --ablation cannot go with it")
    recipe, items = recipe_of(args), read_presentations(args.list)
    train, held_out = (items, read_presentations(args.dev)) if args.dev else split(items, 0.2, args.seed)
    data = PadData(train, held_out, args.faces, args.simulate, args.teacher, args.samples)
    pipeline, device = open_pipeline(args), start_torch(args)

    from msgspec.structs import replace

    from edgefr_export.networks.lmfd import PRESETS, Lmfd
    from edgefr_export.pad import train as training

    (mfd, ham, loss), preset = ABLATIONS[args.ablation], PRESETS[args.preset or "paper"]
    config = replace(preset, mfd=mfd, ham=ham, backbone=args.backbone or preset.backbone)
    network = starting_network(args, "pad") if args.start else Lmfd(config, not args.no_pretrained)
    lineage = starting_lineage(args, network)
    result = training.train_pad(network, data, recipe, lineage, args.output, pipeline, device, loss)
    return report_training(args, result)


def fine_tune_pad(args: Arguments) -> int:
    """Fine-tune on a site's own clips, and report error rates before and after on clips that are held out."""
    from edgefr.cli.evaluate import rates_line
    from edgefr.tools.evaluate.pad import evaluate_pad
    from edgefr.tools.evaluate.pad_lists import check_apart, read_presentations
    from edgefr_export.pad.faces import PadData, split

    rest, test = split(read_presentations(args.list), 0.25, args.seed)
    check_apart(rest, test)
    # Simulated attacks stay in, so that the species which the site did not record are not forgotten.
    data = PadData(*split(rest, 0.25, args.seed), simulate=True, samples=args.samples or max(1024, 20 * len(rest)))
    recipe, pipeline, device = recipe_of(args), open_pipeline(args), start_torch(args)

    from edgefr_export.pad import train as training

    network = starting_network(args, "pad")
    lineage = starting_lineage(args, network)
    result = training.train_pad(network, data, recipe, lineage, args.output, pipeline, device)
    if not result:  # under torchrun, only the first process has one
        return DONE
    rates: dict[str, Any] = {
        "pack": evaluate_pad(pipeline, test).to_dict(),
        "before": evaluate_pad(open_pipeline(args, pad=args.start), test).to_dict(),
        "after": evaluate_pad(open_pipeline(args, pad=args.output), test).to_dict(),
    }
    lines = [f"{name:7} {rates_line(figures)}" for name, figures in rates.items()]
    title = f"on {len(test)} held-out files, by frame (`pack` is the PAD that the pack has now):"
    return report_training(args, result | rates | {"test": [str(item.path) for item in test]}, title, *lines)


def pad_lists(args: Arguments) -> int:
    """Write the lists for OULU-NPU's four protocols and, given all four datasets, the leave-one-dataset-out tests."""
    from edgefr_export.pad.protocols import write_protocols

    roots = {name: getattr(args, name) for name in _DATASETS if getattr(args, name)}
    folders = [str(folder) for folder in write_protocols(roots, args.output)]
    report(args, {"protocols": folders}, *(f"wrote {folder}/{{train,dev,test}}.csv" for folder in folders))
    return DONE
