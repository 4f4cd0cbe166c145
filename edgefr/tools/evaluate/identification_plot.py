"""The picture of `eval identify`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, NullLocator

from edgefr.core.figures import BLUE, GREY, INK, ORANGE, new_figure, save_figure, tidy
from edgefr.core.files import PathLike

_LINES = {
    "one_to_one": ("the 1:1 threshold, for comparison", GREY),
    "held_out": ("thresholds set on the other half of the people", BLUE),
    "pack": ("the pack's thresholds, which a gate uses", ORANGE),
}
_PANELS = {"fpir": "Strangers admitted (FPIR)", "fnir": "Enrolled travellers not admitted (FNIR)"}


def plot_identification(result: Mapping[str, Any], title: str, path: PathLike) -> None:
    """Draws both rates against the gallery's size. A line ends where its thresholds lack data."""
    figure, sizes = new_figure(10.5, 4.8), [row["size"] for row in result["sizes"]]
    panels = figure.subplots(1, 2)
    for axes, (rate, heading) in zip(panels, _PANELS.items(), strict=True):
        for shift, (policy, (label, colour)) in zip((1 / 1.06, 1, 1.06), _LINES.items(), strict=True):
            rows = [
                (row["size"], row[policy]) for row in result["sizes"] if row[policy] and row[policy][rate] is not None
            ]
            if rows:
                x, y = np.array([(size * shift, found[rate]) for size, found in rows]).T
                ends = np.array([found["intervals"][rate] for _, found in rows]).T
                axes.errorbar(x, y, abs(ends - y), color=colour, marker="o", markersize=4, elinewidth=0.8, label=label)
        axes.set(xscale="log", xlabel="entries in the gallery")
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes], fontsize=9)
        axes.xaxis.set_minor_locator(NullLocator())
        if rate == "fpir":
            axes.set_yscale("symlog", linthresh=result["max_fpir"])
            axes.axhline(result["max_fpir"], color=INK, linestyle=":", linewidth=1, label="the limit")
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))
        tidy(axes, heading)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False, fontsize=9
    )
    data = f"{result['photos']:,} photos of {result['subjects']:,} people, with 95% intervals"
    figure.suptitle(f"{title}: {data}", color=INK, parse_math=False)
    save_figure(figure, path)
