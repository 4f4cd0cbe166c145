"""The pictures of the explanation experiments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from edgefr.core.figures import BLUE, GREY, ORANGE, new_figure, save_figure, tidy
from edgefr.core.files import PathLike

_NAMES = {"eer": "EER", "fnmr": "FNMR", "genuine_score": "mean genuine score"}


def plot_faithfulness(runs: Sequence[dict[str, Any]], title: str, path: PathLike) -> None:
    """A row for each norm, and a colour for each width."""
    norms, widths = (list(dict.fromkeys(run[key] for run in runs)) for key in ("norm", "width"))
    panels = [(test, rate) for test in ("deletion", "insertion") for rate in ("eer", "fnmr")]
    if "insertion" not in runs[0]:  # the test of regions, whose deletions are too small to move the FNMR
        panels = [("deletion", "eer"), ("deletion", "genuine_score")]
    figure = new_figure(max(9, 3.3 * len(panels)), 0.4 + 3 * len(norms))
    grid = figure.subplots(len(norms), len(panels), squeeze=False)
    for run in runs:
        row, colour = grid[norms.index(run["norm"])], f"C{widths.index(run['width']) % 10}"
        for axes, (test, rate) in zip(row, panels, strict=True):
            ranked, shuffled = run[test][rate], run[test][f"random_{rate}"]
            shares = run.get("shares") or np.linspace(0, 1, len(ranked))
            axes.plot(shares, ranked, color=colour, label=f"width {run['width']}, {run['pairs']} pairs")
            axes.plot(shares, shuffled, ":", color=colour)
            tidy(axes, f"{test.capitalize()}, {run['norm'].upper()}: {_NAMES[rate]}")
            axes.set_xlabel(
                f"{'windows' if 'shares' in run else 'bands'} {'deleted' if test == 'deletion' else 'inserted'}"
            )
            for axis in (axes.xaxis, axes.yaxis)[: 1 if rate == "genuine_score" else 2]:
                axis.set_major_formatter(PercentFormatter(1))
        row[-1].legend(frameon=False, fontsize=8)
    for axes in grid.flat:
        axes.set_ylim(bottom=max(axes.get_ylim()[0], -0.001))
    figure.suptitle(f"{title}. Solid: by influence. Dotted: in a random order.", parse_math=False)
    save_figure(figure, path)


def plot_profiles(result: dict[str, Any], title: str, path: PathLike) -> None:
    figure, groups = new_figure(11, 3.8), result["groups"]
    middles, width = np.mean(result["bands"], axis=1), 0.85 * result["width"] / len(groups)
    for axes, kind in zip(figure.subplots(1, 2), ("absolute", "directed"), strict=True):
        for index, ((name, group), colour) in enumerate(zip(groups.items(), (BLUE, ORANGE, GREY), strict=False)):
            places, label = middles + (index - (len(groups) - 1) / 2) * width, f"{name}, {group['pairs']} pairs"
            spread = {"yerr": group[f"{kind}_deviation"], "error_kw": {"linewidth": 0.7}}
            axes.bar(places, group[kind], width, color=colour, label=label, **spread)
        tidy(axes, f"{kind.capitalize()} influence: mean and deviation")
        axes.set_xlabel(f"cycles across the crop, {result['norm'].upper()}")
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.legend(frameon=False)
    figure.suptitle(title, parse_math=False)
    save_figure(figure, path)
