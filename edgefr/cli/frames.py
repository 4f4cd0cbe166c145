"""`demo`, `verify`, `identify` and `pad`."""

from __future__ import annotations

import argparse
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from edgefr.cli.common import (
    DONE,
    FAULT,
    OTHER_VERDICT,
    SOURCE_HELP,
    Arguments,
    Commands,
    add_band_options,
    add_command,
    add_log_options,
    check_plots,
    given,
    open_gallery,
    open_pack,
    open_verifier,
    progress,
    report,
    settings_of,
)
from edgefr.cli.text import decision_lines, score_text
from edgefr.core.errors import InputError, MissingModelError

if TYPE_CHECKING:
    from edgefr.decide.transaction import Step
    from edgefr.gallery.gallery import Gallery
    from edgefr.verifier import Verifier

DEMO_PLOT = "edgefr-demo.png"


def add_commands(commands: Commands) -> None:
    add_command(commands, "demo", demo)

    parser = add_command(commands, "verify", verify)
    parser.add_argument("reference", metavar="REFERENCE", help="a photo or a saved reference")
    _add_transaction_options(parser)

    parser = add_command(commands, "identify", identify)
    parser.add_argument("gallery", metavar="DIR", help="a gallery's folder, from `edgefr gallery add`")
    _add_transaction_options(parser)

    parser = add_command(commands, "pad", pad)
    parser.add_argument("source", metavar="SOURCE", help=f"an image, {SOURCE_HELP}")
    parser.add_argument("--seconds", type=float, default=3, help="how long to watch a live source; default: 3")


def _add_transaction_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", nargs="?", help=f"{SOURCE_HELP}; default: the settings' camera")
    parser.add_argument("--explain", choices=("flagged", "always", "never"), default="flagged", help="default: flagged")
    parser.add_argument("--deadline", metavar="SECONDS", type=float, help="default: the settings', which is 10")
    parser.add_argument("--plot", metavar="FILE", help="write the explanation's picture; with none, FILE is deleted")
    parser.add_argument("--label", default="", help="your own text for the decision, such as a gate's name")
    parser.add_argument("--lane", metavar="NAME", help="use the settings' [lanes.NAME]")
    where = "also map where on the face the three strongest bands of a match matter"
    parser.add_argument("--where", action="store_const", const=3, default=0, help=where)
    add_band_options(parser)
    add_log_options(parser, "write the decision to the audit log in this folder")


def _demo_verifier(args: Arguments) -> Verifier:
    """The one place where a pack stands in for another, because a demo decides about nobody."""
    from edgefr.models.store import within_reach

    if not given(args, "pack", "detector", "embedder", "pad"):
        with suppress(MissingModelError):
            if within_reach(open_pack(args).models):
                return open_verifier(args)
        progress("The standard pack cannot be downloaded, so this demo uses the less accurate embedded pack.")
        args.pack = "embedded"
    return open_verifier(args)


def demo(args: Arguments) -> int:
    """Run three transactions on a simulated camera, and plot the last one."""
    from edgefr.tools.demo import HOLDER, travellers

    check_plots(DEMO_PLOT)
    verifier = _demo_verifier(args)
    reference = verifier.enroll(HOLDER)
    note = (
        "The camera is simulated: public-domain portraits, cut out and moved in a drawn room.\n"
        "The transactions are real. Like any camera PAD, this one takes such injected frames for a live face."
    )
    lines, decisions, plot = [note], [], None
    for title, camera in travellers():
        with verifier.transaction(reference) as transaction:
            for frame, seconds in camera:
                if transaction.push(frame, seconds, recorded=True).decision:
                    break
        decision = transaction.finish()
        decisions.append(decision.to_dict())
        lines += ["", title, *(f"  {line}" for line in decision_lines(decision))]
        if decision.explanation is not None:
            decision.explanation.plot(plot := DEMO_PLOT)
    data = {"note": note, "decisions": decisions, "plot": plot, "pack": verifier.pack.name, "backend": verifier.backend}
    report(args, data, *lines, "", f"wrote {plot}" if plot else "nothing was flagged, so there is no plot")
    return FAULT if any(decision["error"] for decision in decisions) else DONE


def verify(args: Arguments) -> int:
    """Decide whether a live person in front of a camera is the reference's holder."""
    check_plots(args.plot, inputs=(args.reference, args.source or ""))
    return _run_transaction(args, args.reference)


def identify(args: Arguments) -> int:
    """Decide which enrolled person, if any, stands live in front of a camera."""
    check_plots(args.plot, inputs=(args.source or "",))
    with open_gallery(args) as gallery:
        return _run_transaction(args, gallery)


def _run_transaction(args: Arguments, against: str | Gallery) -> int:
    shown = None

    def show_prompt(step: Step) -> None:
        nonlocal shown
        if step.prompt is not shown and sys.stderr.isatty():
            progress(shown := step.prompt)

    settings = settings_of(args)
    source = dict(settings.lanes).get(args.lane, settings).camera.source if args.source is None else args.source
    if source is None:
        raise InputError("expected a SOURCE, or settings that name a camera's source")
    options = {name: getattr(args, name) for name in ("deadline", "explain", "band", "norm", "label", "lane", "where")}
    with open_verifier(args) as verifier:
        decision = verifier.verify(against, source, on_step=show_prompt, **options)
    if args.plot and decision.explanation is not None:
        decision.explanation.plot(args.plot)
    report(args, decision.to_dict(), *decision_lines(decision))
    if decision.error is not None:
        progress(f"edgefr: {decision.error}")
        return FAULT
    return DONE if decision.accepted else OTHER_VERDICT


def pad(args: Arguments) -> int:
    """Check an image or a run of frames for a presentation attack."""
    result = open_verifier(args).pad(args.source, seconds=args.seconds)
    verdict = {True: "suspected attack", False: "bona fide", None: "no verdict"}[result.attack]
    score = score_text("attack score", result.attack_score, result.threshold)
    report(
        args,
        result.to_dict(),
        f"{verdict}: {score}",
        f"{result.frames_used} of {result.frames} frames had a face that PAD can judge",
    )
    return DONE if result.attack is False else OTHER_VERDICT
