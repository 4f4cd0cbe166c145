"""The `edgefr` program."""

from __future__ import annotations

import os
from collections.abc import Sequence

from edgefr.cli import frames, models, photos
from edgefr.cli.common import Parser, add_shared_options, run_program


def main(argv: Sequence[str] | None = None) -> int:
    # OpenCV and FFmpeg print their own complaints, with any password in an address, beside our one line.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    parser = Parser(
        prog="edgefr",
        description="Face verification with presentation-attack detection and frequency explanations.",
        epilog="Exit status: 0 for a match, an accept or done; 1 for any other verdict; 2 for bad input or a fault.",
    )
    add_shared_options(parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (frames, photos, models):
        module.add_commands(commands)
    return run_program(parser, argv)
