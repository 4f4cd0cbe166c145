"""The `edgefr` program."""

from __future__ import annotations

from collections.abc import Sequence

from edgefr.cli import deploy, evaluate, frames, models, photos, site
from edgefr.cli.common import program, run_program


def main(argv: Sequence[str] | None = None) -> int:
    description = "Face verification with presentation-attack detection and frequency explanations."
    return run_program(program("edgefr", description, (frames, photos, evaluate, site, models, deploy)), argv)
