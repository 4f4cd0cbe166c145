"""`train-detector`."""

from __future__ import annotations

from edgefr.cli.common import Arguments, Commands, add_command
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

_RECIPE = Recipe(epochs=30, patience=30, optimizer="adamw", rate=0.004, schedule="cosine", weight_decay=0.02)


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "train-detector", train_detector)
    text = "a folder with a folder for each subject, or a CSV list; photos need no labels, nor a face"
    parser.add_argument("photos", metavar="PHOTOS", nargs="+", help=text)
    parser.add_argument("--from", dest="start", metavar="DIR", help="start from this trained detector")
    add_training_options(parser, _RECIPE)


def train_detector(args: Arguments) -> int:
    """Train a small face detector on the faces that the pack's detector finds."""
    from edgefr.tools.evaluate.pair_lists import read_photos

    recipe, photos = recipe_of(args), [photo for source in args.photos for photo in read_photos(source)]
    device, teacher = start_torch(args), open_pipeline(args)

    from edgefr_export.detector import train as training
    from edgefr_export.networks.detector import Detector, DetectorConfig

    network = starting_network(args, "detector") if args.start else Detector(DetectorConfig())
    lineage = starting_lineage(args, network)
    result = training.train_detector(network, photos, teacher, args.samples, recipe, lineage, args.output, device)
    return report_training(args, result, f"use it with --detector {args.output}")
