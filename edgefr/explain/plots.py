"""An explanation as a picture for an officer: both faces, the bars, and its summary."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure, FigureBase
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from edgefr.core.figures import BLUE, FILTER_NAMES, GREY, INK, ORANGE, new_figure, tidy
from edgefr.explain.windows import windows

if TYPE_CHECKING:
    from edgefr.explain.influence import Explanation

# What speaks for the traveller is blue and points down, and what speaks against them is orange and points up.
_LEGENDS = {
    "match": ("makes them look alike", "makes them look different"),
    "attack": ("points to a live face", "points to an attack"),
}
_SUSPICION = LinearSegmentedColormap.from_list("suspicion", [BLUE, "white", ORANGE])


def draw(explanation: Explanation) -> Figure:
    strip = _insight if explanation.pixel_map else _regions if explanation.regions else None
    text = "\n".join(textwrap.fill(line, 95) for line in (explanation.summary, *explanation.notes))
    figure = new_figure(10, (8 if strip else 5.7) + 0.25 * text.count("\n"))
    figure.suptitle(text, x=0.015, ha="left", fontsize=13, color=INK)
    top: FigureBase = figure
    if strip:
        rows = figure.add_gridspec(2, 1, height_ratios=[5.5, 2.3])
        top = figure.add_subfigure(rows[0])
        strip(figure.add_subfigure(rows[1]), explanation)
    faces = _faces(explanation)
    # Each face takes two rows, and each plot as many as there are faces.
    plots = ["directed"] * len(faces) + ["absolute"] * len(faces)
    layout: Any = [[str(row // 2), name] for row, name in enumerate(plots)]
    panels = top.subplot_mosaic(layout, width_ratios=[1.3 if explanation.scene is not None else 1, 3])
    for index, (crop, title) in enumerate(faces):
        _face(panels[str(index)], crop, title)
    _bars(panels["absolute"], panels["directed"], explanation)
    footer = f"pack {explanation.pack}; {explanation.backend}; {explanation.norm.upper()} bands"
    figure.supxlabel(
        f"{footer}; Σ|Δ| = {explanation.total:.3g}", x=0.99, ha="right", size=8, color=GREY, parse_math=False
    )
    return figure


def _faces(explanation: Explanation) -> list[tuple[np.ndarray | None, str]]:
    """The pictures beside the bars, with their titles."""
    people = zip(("First", "Second"), explanation.people, strict=False)
    shown: list[tuple[np.ndarray | None, str]] = [(explanation.reference, "Reference")]
    shown += [(crop, f"{order} person: {score:.2f}") for order, (crop, score) in people]
    if not explanation.people:
        shown.append((explanation.probe, "Presented"))
    scenes = [(explanation.scene, "With its surroundings"), (explanation.empty_scene, "What should be behind them")]
    return shown + [(picture, title) for picture, title in scenes if picture is not None]


def _face(axes: Axes, crop: np.ndarray | None, title: str) -> None:
    axes.set_title(title, fontsize=11, color=INK)
    axes.set_axis_off()
    if crop is None:
        axes.text(0.5, 0.5, "no image kept", ha="center", va="center", color=GREY, transform=axes.transAxes)
    else:
        axes.imshow(crop[..., ::-1], interpolation="lanczos")


def _insight(figure: FigureBase, explanation: Explanation) -> None:
    assert explanation.pad_crop is not None and explanation.pixel_map is not None
    first, *others = figure.subplots(1, 5)
    _face(first, explanation.pad_crop.mean(axis=2, keepdims=True).repeat(3, axis=2) / 255, "Map: orange is suspect")
    extent = first.images[0].get_extent()
    first.imshow(explanation.pixel_map, _SUSPICION, vmin=0, vmax=1, alpha=0.5, extent=extent, interpolation="nearest")
    for index, axes in enumerate(others):
        axes.set_axis_off()
        if explanation.components is not None:
            part = explanation.components[index] - explanation.components[index].mean()
            stretched = 0.5 + part / (5 * part.std() + 1e-9)  # each has its own contrast, or the high one is invisible
            _face(axes, stretched.clip(0, 1), f"{FILTER_NAMES[index]} frequencies")


def _regions(figure: FigureBase, explanation: Explanation) -> None:
    assert explanation.probe is not None
    grey = explanation.probe.mean(axis=2, keepdims=True) / 400 + 0.3
    panels = figure.subplots(1, len(explanation.regions), squeeze=False)[0]
    for axes, region in zip(panels, explanation.regions, strict=True):
        deltas = np.tensordot(np.ravel(region.deltas), windows(len(grey)), 1)[..., None]
        tint = np.where(deltas < 0, to_rgb(BLUE), to_rgb(ORANGE))
        peak = np.abs(region.deltas).max()  # each band has its own scale, or the second one's map is invisible
        opacity = 0.85 * np.abs(deltas) / (peak or 1)
        _face(
            axes,
            (grey + opacity * (tint - grey))[..., ::-1],
            f"Where {region.low:g}–{region.high:g} matters\nup to {peak:.3f}",
        )


def _bars(absolute: Axes, directed: Axes, explanation: Explanation) -> None:
    bands, legend = explanation.bands, _LEGENDS[explanation.kind]
    middles, width = [(band.low + band.high) / 2 for band in bands], 0.88 * explanation.width
    absolute.bar(middles, [band.absolute for band in bands], width, color=GREY)
    # `directed` is the change of the score without the band.
    against = [band.directed if explanation.kind == "match" else -band.directed for band in bands]
    directed.bar(middles, against, width, color=[ORANGE if share > 0 else BLUE for share in against])
    if ranges := [band.typical for band in bands if band.typical]:
        low, high = np.transpose(ranges)
        label = "nine in ten genuine pairs"
        absolute.errorbar(
            middles, low, [0 * low, high - low], fmt="none", color=INK, capsize=4, linewidth=1, label=label
        )
        absolute.legend(frameon=False)
    tidy(absolute, f"How much each band matters to the {explanation.kind} score")
    tidy(directed, "What speaks against the traveller (up), and for them (down)")
    directed.axhline(0, color=INK, linewidth=0.8)
    keys = [Patch(color=colour, label=f"this band {text}") for text, colour in zip(legend, (BLUE, ORANGE), strict=True)]
    directed.legend(handles=keys[::-1], frameon=False)
    absolute.set_xlabel("←  coarse shapes          cycles across the crop          fine texture  →")
    for axes in (absolute, directed):
        axes.set_xlim(0, bands[-1].high)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        if len(bands) <= 20:
            axes.set_xticks([0, *(band.high for band in bands)])
    if not any(band.absolute for band in bands):
        absolute.set_ylim(0, 1)
        directed.set_ylim(-1, 1)
