"""Options, output and exit statuses that every command shares."""

from __future__ import annotations

import argparse
import json
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from edgefr.core.addresses import scrubbed
from edgefr.core.errors import EdgefrError, InputError
from edgefr.core.version import __version__

if TYPE_CHECKING:
    from edgefr.core.settings import Settings
    from edgefr.gallery.gallery import Gallery
    from edgefr.models.pack import Pack
    from edgefr.verifier import Verifier

DONE, OTHER_VERDICT, FAULT = 0, 1, 2
Arguments = argparse.Namespace
Commands = Any  # argparse's class for these is private
SOURCE_HELP = "a camera index, csi[:N], a video, a folder of frames, an RTSP address or a GStreamer pipeline"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(FAULT, f"{self.prog}: {scrubbed(message)} (see --help)\n")


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    # With no defaults of their own, so that they may stand before or after the command.
    group = parser.add_argument_group("shared options", argument_default=argparse.SUPPRESS)
    group.add_argument("--device", choices=("auto", "cpu", "cuda"), help="default: auto")
    group.add_argument(
        "--backend",
        metavar="NAME",
        help="native, native-SET, openvino, onnxruntime, tensorrt, tensorrt-rtx, torch, torch-compiled or numpy",
    )
    group.add_argument("--precision", metavar="NAME", help="fp32 or fp16; default: the fastest that keeps the accuracy")
    group.add_argument("--pack", metavar="NAME|DIR", help="standard, the default, or embedded, which needs no download")
    group.add_argument(
        "--pad", metavar="NAME|DIR", action="append", help="in place of the pack's PAD; repeat to average"
    )
    group.add_argument("--detector", metavar="NAME|DIR", help="in place of the pack's detector")
    group.add_argument("--embedder", metavar="NAME|DIR", help="in place of the pack's embedder")
    group.add_argument("--models", metavar="DIR", help="a folder of model files; default: EDGEFR_MODELS")
    group.add_argument("--settings", metavar="FILE", help="a TOML file, as `edgefr settings` prints it")
    group.add_argument(
        "--key-file", dest="key", metavar="FILE", help="encrypt galleries, references and evidence; see `edgefr key`"
    )
    group.add_argument("--threads", metavar="N", type=int, help="for ONNX Runtime; default: the cores, up to 8")
    group.add_argument("--json", action="store_true", help="print one JSON object")


def program(name: str, description: str, modules: Sequence[ModuleType]) -> Parser:
    """Each of `modules` has an `add_commands`."""
    statuses = "Exit status: 0 for a match, an accept or done; 1 for any other verdict; 2 for bad input or a fault."
    parser = Parser(prog=name, description=description, epilog=statuses)
    parser.add_argument("--version", action="version", version=f"edgefr {__version__}")
    add_shared_options(parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in modules:
        module.add_commands(commands)
    return parser


def add_command(commands: Commands, name: str, run: Callable[[Arguments], int]) -> argparse.ArgumentParser:
    """The first line of `run`'s docstring is the command's help."""
    parser = commands.add_parser(name, help=(run.__doc__ or "").partition("\n")[0], description=run.__doc__)
    parser.set_defaults(run=run)
    add_shared_options(parser)
    return parser


def add_band_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--band", type=float, default=8, help="the width of a band, in cycles; default: 8")
    parser.add_argument("--norm", type=str.lower, choices=("l1", "l2"), default="l2", help="default: l2")


def add_log_options(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--log", metavar="DIR", help=text)
    kept = "also keep pictures of flagged decisions in the log, for this long; default: none are kept"
    parser.add_argument("--evidence-days", metavar="DAYS", type=float, help=kept)
    erased = "erase the labels, notes and pictures of decisions at this age; default: never"
    parser.add_argument("--retention-days", metavar="DAYS", type=float, help=erased)


def given(args: Arguments, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if name in args}


def settings_of(args: Arguments) -> Settings:
    from edgefr.core.settings import as_settings

    return as_settings(getattr(args, "settings", None))


def open_pack(args: Arguments) -> Pack:
    from edgefr.models.pack import load_pack

    return load_pack(getattr(args, "pack", "standard"), **given(args, "detector", "embedder", "pad", "models"))


def open_verifier(args: Arguments) -> Verifier:
    from edgefr.verifier import Verifier

    models = given(args, "pack", "detector", "pad", "embedder", "models")
    log = given(args, "log", "evidence_days", "retention_days")
    return Verifier(**models, **log, **given(args, "device", "backend", "threads", "precision", "settings", "key"))


def open_gallery(args: Arguments, create: bool = False) -> Gallery:
    from edgefr.gallery.gallery import Gallery

    return Gallery(args.gallery, **given(args, "key"), create=create)


def check_plots(*paths: str | None, inputs: Sequence[str] = ()) -> None:
    """Checks each plot's name before the long work, and deletes an earlier run's file of that name.

    If this run fails or has nothing to draw, the old picture would be taken for its result.
    """
    for path in filter(None, paths):
        from edgefr.core.figures import check_plot_path

        check_plot_path(path)
        if Path(path).is_file():
            if any(Path(path).resolve() == Path(name).resolve() for name in inputs):
                raise InputError(f"{path} is an input, which the plot would overwrite")
            Path(path).unlink()


def report(args: Arguments, data: dict[str, Any], *lines: str) -> None:
    """`data` for a program, or `lines` for a person."""
    if "json" in args:
        print(json.dumps(data, allow_nan=False))
        return
    print(*lines, sep="\n")
    if "backend" in data:
        print(f"pack {data['pack']}, on {data['backend']}")


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_program(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> int:
    """No fault may exit with 0 or 1, which are verdicts."""
    # OpenCV and FFmpeg print their own complaints, with any password in an address, beside our one line.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    warnings.filterwarnings("ignore", module="PIL")  # edgefr has its own limits and messages
    args = parser.parse_args(argv)
    try:
        if "settings" in args:  # read for every command, so that none passes over a fault in it
            from edgefr.core.settings import Settings

            args.settings = Settings.load(args.settings)
        return args.run(args)
    except (EdgefrError, OSError) as error:
        progress(f"{parser.prog}: {' '.join(str(error).splitlines())}")
    except MemoryError:
        progress(f"{parser.prog}: out of memory")
    except KeyboardInterrupt:
        progress(f"{parser.prog}: interrupted")
    except Exception:
        traceback.print_exc()
    return FAULT
