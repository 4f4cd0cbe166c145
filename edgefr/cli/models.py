"""`models` and `wrap`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgefr.cli.common import DONE, Arguments, Commands, add_command, open_pack, open_verifier, report
from edgefr.core.errors import InputError

if TYPE_CHECKING:
    from edgefr.models.manifest import Backbone, Manifest, Model
    from edgefr.models.pack import Pack

_ALIKE = 0.6  # with the wrong scaling, an embedder gives every face nearly the same embedding


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "models", models)
    parser.add_argument("action", nargs="?", choices=("list", "pull"), default="list")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: list every model, or pull the pack's")
    parser.add_argument("--to", metavar="DIR", help="with pull: also copy the files here, for use with --models")

    parser = add_command(commands, "wrap", wrap)
    parser.add_argument("file", type=Path, metavar="MODEL.onnx", help="takes aligned crops, channels first")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", required=True)
    parser.add_argument("--colour", choices=("rgb", "bgr"), default="rgb", help="default: rgb")
    for name in ("mean", "std"):
        parser.add_argument(
            f"--{name}", type=float, nargs="+", default=[127.5], help="1 or 3 grey levels; default: 127.5"
        )
    parser.add_argument("--size", type=int, default=112, help="of its crops; default: 112")
    parser.add_argument("--licence", default="unstated")


def model_rows(chosen: Sequence[Model], pack: Pack) -> tuple[list[dict[str, Any]], list[str]]:
    """For a program and for a person."""
    from edgefr.models.store import find_file

    def described(record: Manifest | Backbone, model: Model, name: str, role: str) -> dict[str, Any]:
        path = find_file(record, model.folders)
        state = path or ("not downloaded" if record.url else f"not found: put {record.file} in --models")
        lines.append(f"{'*' if model in pack.models else ' '} {name:16} {role:9} {record.licence:11} {state}")
        facts = {key: getattr(record, key) for key in ("licence", "source", "file", "sha256", "url")}
        return {**facts, "path": path and str(path)}

    rows, lines = list[dict[str, Any]](), list[str]()
    for model in chosen:
        name, role, backbone = model.manifest.name, model.manifest.role, model.manifest.backbone
        row = {"name": name, "role": role, **described(model.manifest, model, name, role)}
        row["backbone"] = backbone and described(backbone, model, "  its backbone", "")
        rows.append({**row, "in_pack": model in pack.models})
    return rows, lines


def models(args: Arguments) -> int:
    """List the models with their licences, or download them."""
    from edgefr.core.files import write_file
    from edgefr.models.manifest import builtin_names, load_model
    from edgefr.models.store import models_folder, read_checked

    pack = open_pack(args)
    folder = models_folder(getattr(args, "models", None))
    chosen = [load_model(name, models=folder) for name in args.names] or list(pack.models)
    if args.action == "pull":
        for model in chosen:
            for record in model.manifest.files:
                data = read_checked(record, model.folders)
                if args.to:
                    Path(args.to).mkdir(parents=True, exist_ok=True)
                    write_file(Path(args.to) / record.file, data)
    elif not args.names:
        others = (load_model(name, models=folder) for name in builtin_names("manifest.json"))
        chosen += [model for model in others if model not in chosen]

    rows, lines = model_rows(chosen, pack)
    report(args, {"pack": pack.name, "models": rows}, *lines, f"* in the pack {pack.name}")
    return DONE


def wrap(args: Arguments) -> int:
    """Write a manifest for your own ONNX embedder. The defaults are InsightFace's: RGB, (x - 127.5) / 127.5."""
    import tempfile

    from edgefr.models.manifest import Crop, Input, write_model
    from edgefr.models.wrap import wrap_embedder
    from edgefr.tools.demo import HOLDER, STRANGER

    if {len(args.mean), len(args.std)} - {1, 3}:
        raise InputError("expected 1 or 3 values for each of --mean and --std")
    mean, std = (tuple(values * (3 // len(values))) for values in (args.mean, args.std))
    spec = Input(None, args.colour, mean, std, Crop("aligned", args.size))
    manifest, data = wrap_embedder(args.file, args.output.resolve().name, spec, args.licence)
    with tempfile.TemporaryDirectory() as args.embedder:
        write_model(Path(args.embedder), manifest, data)
        score = open_verifier(args).compare(HOLDER, STRANGER).score
    if score > _ALIKE:
        raise InputError(f"two different people score {score:.2f} with it: check --mean, --std and --colour")
    write_model(args.output, manifest, data)
    lines = [
        f"wrote {args.output}; two different people score {score:.2f}",
        "it decides once `edgefr calibrate` has run",
    ]
    report(args, {"folder": str(args.output), "sha256": manifest.sha256, "impostor_score": score}, *lines)
    return DONE
