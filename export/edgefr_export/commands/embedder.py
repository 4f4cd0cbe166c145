"""`train-embedder`."""

from __future__ import annotations

from edgefr.cli.common import Arguments, Commands, add_command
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

_RECIPE = Recipe(epochs=24, patience=24, batch=128, rate=0.025, schedule="cosine", weight_decay=5e-4)


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "train-embedder", train_embedder)
    parser.add_argument("photos", metavar="PHOTOS", help="a folder with a folder for each identity, or a CSV list")
    networks = ("ir18", "ir34", "ir50", "ir100", "mobilefacenet", "edge")
    parser.add_argument("--network", choices=networks, help="default: ir50")
    parser.add_argument("--no-pretrained", action="store_true", help="start `edge` without ImageNet's weights")
    parser.add_argument("--width", type=int, choices=(64, 128, 256, 512), help="of the embedding; default: 512")
    objective = parser.add_mutually_exclusive_group()
    objective.add_argument("--loss", choices=("arcface", "elasticface", "curricularface"), help="default: arcface")
    objective.add_argument(
        "--teacher", metavar="NAME|DIR", action="append", help="distil this embedder; may be repeated"
    )
    parser.add_argument("--from", dest="start", metavar="DIR", help="start from this trained or imported embedder")
    parser.add_argument("--aligned", action="store_true", help="the photos are finished 112x112 crops")
    add_training_options(parser, _RECIPE)


def train_embedder(args: Arguments) -> int:
    """Train an embedder with a margin loss, or by distillation."""
    from edgefr.tools.evaluate.pair_lists import read_photos

    if args.start and (args.network or args.width):
        raise InputError("--from fixes the network, so --network and --width cannot go with it")
    recipe, photos, device = recipe_of(args), read_photos(args.photos), start_torch(args)
    aligner = None if args.aligned else open_pipeline(args)
    where = getattr(args, "device", "auto")
    teachers = [open_pipeline(args, device=where, embedder=name) for name in args.teacher or ()]

    from edgefr_export.embedder import train as training
    from edgefr_export.networks.embedders import Embedder, EmbedderConfig

    config = EmbedderConfig(args.network or "ir50", args.width or 512)
    network = starting_network(args, "embedder") if args.start else Embedder(config, not args.no_pretrained)
    objective = teachers or args.loss or "arcface"
    lineage = starting_lineage(args, network)
    result = training.train_embedder(
        network, photos, aligner, objective, args.samples, recipe, lineage, args.output, device
    )
    return report_training(args, result, "it decides once `edgefr calibrate` has set its threshold")
