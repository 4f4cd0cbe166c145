"""`models`."""

from __future__ import annotations

from edgefr.cli.common import DONE, Arguments, Commands, add_command, given, report


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "models", models)
    parser.add_argument("action", nargs="?", choices=("list", "pull"), default="list")
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: list every model, or pull the pack's")
    parser.add_argument("--to", metavar="DIR", help="with pull: also copy the files here, for use with --models")


def models(args: Arguments) -> int:
    """List the models with their licences, or download them."""
    from pathlib import Path

    from edgefr.files import write_file
    from edgefr.models.manifest import builtin_names, load_model
    from edgefr.models.pack import load_pack
    from edgefr.models.store import locate, models_folder, read_model

    pack = load_pack(getattr(args, "pack", "standard"), **given(args, "embedder", "pad", "models"))
    folder = models_folder(getattr(args, "models", None))
    chosen = [load_model(name, models=folder) for name in args.names] or list(pack.models)
    if args.action == "pull":
        for model in chosen:
            data = read_model(model)
            if args.to:
                Path(args.to).mkdir(parents=True, exist_ok=True)
                write_file(Path(args.to) / model.manifest.file, data)
    elif not args.names:
        others = (load_model(name, models=folder) for name in builtin_names("manifest.json"))
        chosen += [model for model in others if model not in chosen]

    rows, lines = [], []
    for model in chosen:
        manifest, path, used = model.manifest, locate(model), model in pack.models
        row = {key: getattr(manifest, key) for key in ("name", "role", "licence", "source", "file", "sha256", "url")}
        rows.append({**row, "path": path and str(path), "in_pack": used})
        state = path or ("not downloaded" if manifest.url else f"not found: put {manifest.file} in --models")
        lines.append(f"{'*' if used else ' '} {manifest.name:16} {manifest.role:9} {manifest.licence:11} {state}")
    report(args, {"pack": pack.name, "models": rows}, *lines, f"* in the pack {pack.name}")
    return DONE
