"""`eval pairs`, and the explanation experiments: `eval faithfulness`, `regions`, `resolution` and `morphs`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgefr.cli.common import (
    DONE,
    Arguments,
    Commands,
    add_band_options,
    add_command,
    check_plots,
    open_verifier,
    progress,
    report,
)
from edgefr.cli.text import group_lines, with_interval
from edgefr.core.errors import InputError

if TYPE_CHECKING:
    from edgefr.engine.pipeline import Pipeline
    from edgefr.tools.evaluate.pair_lists import Pair


def add_commands(kinds: Commands) -> None:
    def add(
        name: str, run: Any, listed: str = "LFW's pairs.txt, or a CSV list of first,second,same"
    ) -> argparse.ArgumentParser:
        parser = add_command(kinds, name, run)
        parser.add_argument("pairs", metavar="PAIRS", help=listed)
        parser.add_argument("--images", metavar="DIR", help="where the photos are; default: beside the list")
        parser.add_argument("--limit", type=int, metavar="N", help="use the first N/2 pairs of each kind")
        parser.add_argument("--plot", metavar="FILE", help="write a picture")
        return parser

    add("pairs", pairs).add_argument(
        "--fmr", type=float, nargs="+", default=[0.01, 0.001], help="give the FNMR at these"
    )
    deleting, locating = add("faithfulness", faithfulness), add("regions", regions)
    deleting.add_argument("--band", type=float, nargs="+", default=[8], help="one or more widths; default: 8")
    deleting.add_argument("--norm", type=str.lower, nargs="+", choices=("l1", "l2"), default=["l2"], help="default: l2")
    deleting.add_argument("--budget", type=int, metavar="N", help="for each width, use at most N / its bands pairs")
    for parser in (deleting, locating):
        parser.add_argument("--seed", type=int, choices=range(1000), metavar="N", default=0, help="of the random order")
    morphing = add(
        "morphs", morphs, "a CSV list of first,second,kind (genuine or morph), or a folder of portraits to morph"
    )
    for parser in (locating, add("resolution", resolution), morphing):
        add_band_options(parser)


def _read(args: Arguments, **options: Any) -> list[Pair]:
    from edgefr.tools.evaluate.pair_lists import both_kinds, read_pairs

    check_plots(args.plot)
    return both_kinds(read_pairs(args.pairs, args.images, **options), args.limit)


def _report(args: Arguments, pipeline: Pipeline, data: dict[str, Any], *lines: str) -> int:
    report(args, data | dict(pipeline.crop_origin(pipeline.pack.embedder)), *lines)
    return DONE


def pairs(args: Arguments) -> int:
    """Verification accuracy and error rates on a list of pairs."""
    from edgefr.tools.evaluate.pairs import evaluate_pairs

    listed, pipeline = _read(args), open_verifier(args).pipeline
    data, curve = evaluate_pairs(pipeline, listed, args.fmr)
    if args.plot:
        from edgefr.tools.evaluate.plots import plot_det

        plot_det(
            {f"{len(listed)} pairs": curve}, data["threshold"], ("FMR", "FNMR"), f"Pack {pipeline.pack.name}", args.plot
        )
    lines = [
        f"{data['genuine']} genuine and {data['impostor']} impostor pairs, {data['no_face']['pairs']} with no face"
    ]
    lines.append(f"{data['refused']['pairs']} pairs hold a photo that a gate would refuse, and are scored all the same")
    if data["folds"]:
        lines.append(f"accuracy {data['accuracy']:.2%} ± {data['accuracy_deviation']:.2%} over {data['folds']} folds")
    lines += [f"EER {data['eer']:.2%}", *(f"FNMR {fnmr:.2%} at FMR {fmr}" for fmr, fnmr in data["fnmr_at_fmr"].items())]
    for name, interval in data["intervals"].items():
        lines.append(f"{name.upper()} {with_interval(data[name], interval)} at the threshold, {data['threshold']:.3g}")
    return _report(args, pipeline, data, *lines, *group_lines(data["groups"]))


def _areas(run: dict[str, Any]) -> str:
    def mean(test: str, key: str) -> str:
        return f"{sum(run[test][key]) / len(run[test][key]):.1%}"

    tests = [test for test in ("deletion", "insertion") if test in run]
    parts = [f"{test} {mean(test, 'eer')} (random {mean(test, 'random_eer')})" for test in tests]
    return f"{run['norm']}, width {run['width']}, {run['pairs']} pairs; mean EER along the curve: {', '.join(parts)}"


def _plot_curves(args: Arguments, pipeline: Pipeline, runs: list[dict[str, Any]]) -> None:
    if args.plot:
        from edgefr.tools.evaluate.experiment_plots import plot_faithfulness

        plot_faithfulness(runs, pipeline.pack.embedder.manifest.name, args.plot)


def faithfulness(args: Arguments) -> int:
    """Deletion and insertion curves, by influence and in a random order."""
    from edgefr.core.bands import Bands
    from edgefr.tools.evaluate.faithfulness import band_faithfulness
    from edgefr.tools.evaluate.pair_lists import both_kinds

    settings = [Bands(width, norm) for norm in args.norm for width in args.band]
    listed, pipeline, runs = _read(args), open_verifier(args).pipeline, []
    for bands in settings:
        count = len(bands.ranges(pipeline.pack.embedder.crop.size)) - 1
        chosen = both_kinds(listed, None if args.budget is None else max(2, args.budget // count))
        progress(f"{bands.norm}, width {bands.width}: {len(chosen)} pairs")
        runs.append(band_faithfulness(pipeline, chosen, bands, args.seed))
    _plot_curves(args, pipeline, runs)
    return _report(args, pipeline, runs[0] | ({"runs": runs} if runs[1:] else {}), *map(_areas, runs))


def regions(args: Arguments) -> int:
    """A deletion test of where the top bands matter, against a random order."""
    from edgefr.core.bands import Bands
    from edgefr.tools.evaluate.faithfulness import region_faithfulness

    bands, listed, pipeline = Bands(args.band, args.norm), _read(args), open_verifier(args).pipeline
    run = region_faithfulness(pipeline, listed, bands, args.seed)
    _plot_curves(args, pipeline, [run])
    return _report(
        args, pipeline, run, _areas(run), f"influence beats random on {run['wins']:.0%} of the genuine pairs"
    )


def _report_profiles(args: Arguments, pipeline: Pipeline, groups: Any) -> int:
    from edgefr.core.bands import Bands
    from edgefr.tools.evaluate.profiles import mean_profiles

    result = mean_profiles(pipeline, groups, Bands(args.band, args.norm))
    if args.plot:
        from edgefr.tools.evaluate.experiment_plots import plot_profiles

        plot_profiles(result, pipeline.pack.embedder.manifest.name, args.plot)
    lines = [
        f"{name}: {group['pairs']} pairs, mean score {group['score']:.3f}, centred on {group['centre']:.1f} cycles"
        f"\n  absolute: {' '.join(f'{share:.3f}' for share in group['absolute'])}"
        for name, group in result["groups"].items()
    ]
    return _report(args, pipeline, result, *lines)


def resolution(args: Arguments) -> int:
    """Mean heat plots of the genuine pairs: unaltered, with one photo at low resolution, and with both."""
    from edgefr.tools.evaluate.profiles import resolution_groups

    genuine, pipeline = [pair for pair in _read(args) if pair.same], open_verifier(args).pipeline
    return _report_profiles(args, pipeline, resolution_groups(pipeline, genuine))


def morphs(args: Arguments) -> int:
    """Mean heat plots and their deviation, for genuine pairs and for morph pairs."""
    from edgefr.tools.evaluate.embeddings import AlignedPairs
    from edgefr.tools.evaluate.morphs import morph_groups
    from edgefr.tools.evaluate.pair_lists import read_photos

    if Path(args.pairs).is_dir():
        check_plots(args.plot)
        if args.limit or args.images:
            raise InputError("--limit and --images are for a list, and this is a folder")
        photos, pipeline = read_photos(args.pairs), open_verifier(args).pipeline
        return _report_profiles(args, pipeline, morph_groups(pipeline, photos))
    listed = _read(args, labels={"genuine": True, "bonafide": True, "morph": False})
    aligned = AlignedPairs(pipeline := open_verifier(args).pipeline, listed, "morphs")
    return _report_profiles(args, pipeline, (("genuine" if same else "morph", *crops) for same, *crops in aligned))
