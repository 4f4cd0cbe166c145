"""The `edgefr` program."""

from __future__ import annotations

from collections.abc import Sequence

from edgefr.cli import audit, deploy, evaluate, frames, gallery, models, photos, serve, site
from edgefr.cli.common import program, run_program


def main(argv: Sequence[str] | None = None) -> int:
    description = "Face verification with presentation-attack detection and frequency explanations."
    groups = (frames, photos, gallery, serve, audit, evaluate, site, models, deploy)
    return run_program(program("edgefr", description, groups), argv)
