"""The `edgefr-export` program. torch is imported only when a command runs, and after its lists are checked."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec

from edgefr.cli.common import FAULT, program, progress, run_program
from edgefr_export.commands import detector, embedder, files, pad


def main(argv: Sequence[str] | None = None) -> int:
    groups = (pad, embedder, detector, files)
    parser = program("edgefr-export", "Train, import and export networks for edgefr.", groups)
    if missing := [name for name in ("torch", "timm", "onnxscript") if find_spec(name) is None]:
        progress(f"edgefr-export: {', '.join(missing)} not installed: install edgefr's `train` extra")
        return FAULT
    return run_program(parser, argv)
