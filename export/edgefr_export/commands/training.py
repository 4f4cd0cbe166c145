"""What the training commands share."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgefr.cli.common import DONE, Arguments, given, report
from edgefr.core.errors import InputError
from edgefr_export.recipe import Recipe

if TYPE_CHECKING:
    import torch

    from edgefr.engine.pipeline import Pipeline
    from edgefr.models.manifest import Model, Role
    from edgefr_export.lineage import Lineage


def add_training_options(parser: argparse.ArgumentParser, defaults: Recipe) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="run again to resume")
    parser.add_argument("--samples", type=int, metavar="N", help="in an epoch; default: a pass over the data")
    parser.add_argument("--licence", help="terms to add to the parent's and the teachers', such as the data's own")
    group = parser.add_argument_group("recipe")
    for field in dataclasses.fields(Recipe):
        default = getattr(defaults, field.name)
        kind: Any = {"type": type(default), "choices": field.metadata["choices"]}
        if isinstance(default, bool):
            kind = {"action": argparse.BooleanOptionalAction}
        text = f"{field.metadata['help']}; default: {default}".removeprefix("; ")
        group.add_argument(f"--{field.name.replace('_', '-')}", default=default, help=text, **kind)


def recipe_of(args: Arguments) -> Recipe:
    if args.samples is not None and args.samples < 1:
        raise InputError(f"expected at least 1 sample in an epoch, got {args.samples}")
    return Recipe(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Recipe)})


def start_torch(args: Arguments) -> torch.device:
    import torch

    from edgefr_export.loop import pick_device

    torch.manual_seed(args.seed)
    torch.set_flush_denormal(True)  # vanishing gradients otherwise halve a CPU's speed
    if "threads" in args:
        torch.set_num_threads(args.threads)
    return pick_device(getattr(args, "device", "auto"))


def open_pipeline(args: Arguments, **replaced: Any) -> Pipeline:
    """For finding faces and for teachers. Unless told otherwise it stays on the CPU, and leaves the GPU to training."""
    from edgefr.verifier import Verifier

    options: dict[str, Any] = {
        "device": "cpu",
        **given(args, "pack", "detector", "pad", "embedder", "models", "threads"),
    }
    return Verifier(**options | replaced).pipeline


def model_folders(args: Arguments) -> tuple[Path, ...]:
    """Where the user keeps model files, by `--models` or EDGEFR_MODELS."""
    from edgefr.models.store import models_folder

    folder = models_folder(getattr(args, "models", None))
    return (folder,) if folder else ()


def starting_model(args: Arguments, role: Role) -> Model:
    """The model that `--from` names."""
    from edgefr.models.manifest import load_model

    model = load_model(args.start, role, *model_folders(args))
    if args.output.resolve() == model.folders[0].resolve():
        raise InputError(f"{args.output} holds the model to start from, which would be lost: choose another folder")
    return model


def starting_network(args: Arguments, role: Role) -> Any:
    """The network that `--from` names."""
    from edgefr_export.exporting import load_network

    return load_network(starting_model(args, role))


def starting_lineage(args: Arguments, network: torch.nn.Module) -> Lineage:
    """Returns what a run inherits from `--from` or from pretrained backbones, with the terms of `--licence`."""
    from edgefr.models.manifest import load_model
    from edgefr_export.lineage import Lineage
    from edgefr_export.networks.backbones import restrictions

    inherited = Lineage.of(load_model(args.start).manifest) if args.start else Lineage(restrictions(network))
    return inherited + Lineage.under(args.licence)


def report_training(args: Arguments, result: dict[str, Any], *more: str) -> int:
    if result:  # under torchrun, only the first process has one
        figures = ", ".join(f"{name} {value:.4g}" for name, value in result["held_out"].items())
        best = f"epoch {result['best_epoch']} of {result['epochs']} was best: {figures}"
        report(args, result, best, *more, f"wrote {result['folder']}; licence: {result['licence']}")
    return DONE
