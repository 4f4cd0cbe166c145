"""`eval pad`."""

from __future__ import annotations

from typing import Any

from edgefr.cli import experiments, gallery
from edgefr.cli.common import (
    DONE,
    Arguments,
    Commands,
    add_command,
    check_plots,
    open_verifier,
    report,
)
from edgefr.cli.text import group_lines, with_interval


def add_commands(commands: Commands) -> None:
    kinds = commands.add_parser("eval", help="Measure error rates on labelled data.").add_subparsers(required=True)
    parser = add_command(kinds, "pad", eval_pad)
    parser.add_argument("list", metavar="FRAMES.csv", help="a list, or a folder with bonafide and attack folders")
    parser.add_argument("--dev", metavar="LIST", help="take the threshold from this list, not from the model")
    parser.add_argument("--plot", metavar="FILE", help="write the DET curves")
    parser.add_argument("--tsne", metavar="FILE", help="write a t-SNE picture of an LMFD model's features")
    parser.add_argument("--filters", metavar="FILE", help="write a picture of an LMFD model's learnt filters")

    experiments.add_commands(kinds)
    gallery.add_evaluation(kinds)


def rates_line(rates: dict[str, Any]) -> str:
    names = ("apcer", "bpcer", "acer")
    return ", ".join(f"{name.upper()} {with_interval(rates[name], rates['intervals'][name])}" for name in names)


def _column(rates: dict[str, Any]) -> dict[str, str]:
    missing = rates["no_face"]
    column = {
        "bona fide": f"{rates['bonafide']}, {missing['bonafide']} with no face",
        "attacks": f"{rates['attacks']}, {missing['attacks']} with no face",
    }
    column |= {f"APCER, {name}": with_interval(*item.values()) for name, item in rates["species"].items()}
    for key, interval in rates["intervals"].items():
        name, _, limit = key.partition("_at_apcer_")
        title = f"BPCER at APCER {float(limit):.0%}" if limit else "APCER, worst" if key == "apcer" else name.upper()
        column[title] = with_interval(rates[key], interval)
    return column


def eval_pad(args: Arguments) -> int:
    """Error rates of the attack check, by frame and by video, with 95% intervals."""
    from edgefr.tools.evaluate.pad import evaluate_pad
    from edgefr.tools.evaluate.pad_lists import read_presentations

    check_plots(args.plot, args.tsne, args.filters)
    test, dev = read_presentations(args.list), read_presentations(args.dev) if args.dev else []
    pipeline = open_verifier(args).pipeline
    if args.tsne or args.filters:
        from edgefr.tools.evaluate import insight

        if args.filters:
            insight.draw_filters(pipeline.pack, args.filters)
        if args.tsne:
            insight.draw_features(pipeline, test, args.tsne)
    result = evaluate_pad(pipeline, test, dev)
    if args.plot:
        from edgefr.tools.evaluate.plots import plot_det

        curves = {"by frame": result.frames.curve(), "by video": result.frames.by_video().curve()}
        plot_det(curves, result.threshold, ("BPCER", "APCER, all species"), f"Pack {result.pack}", args.plot)
    data = result.to_dict()
    frames, videos = _column(data), _column(data["by_video"])
    lines = [f"{'':20} {'by frame':30} by video", *(f"{name:20} {frames[name]:30} {videos[name]}" for name in frames)]
    report(
        args,
        data,
        *lines,
        *group_lines(data["groups"]),
        f"threshold {result.threshold:.4g}, from {result.threshold_from}",
    )
    return DONE
