"""The pictures that go with error rates."""

from __future__ import annotations

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from edgefr.core.figures import BLUE, FILTER_NAMES, GREY, ORANGE, new_figure, save_figure, tidy
from edgefr.core.files import PathLike
from edgefr.tools.evaluate.rates import Curve

_TICKS = np.array([0.0001, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8])
_probit = np.vectorize(NormalDist().inv_cdf)


def plot_det(
    curves: Mapping[str, Curve], threshold: float | None, names: tuple[str, str], title: str, path: PathLike
) -> None:
    """`names` are of the alarm rate and the miss rate. A rate of zero is drawn on the frame's edge."""
    figure = new_figure(6, 5.6)
    axes = figure.subplots()
    for (label, curve), colour in zip(curves.items(), (BLUE, ORANGE), strict=False):
        x, y = (_probit(rates.clip(_TICKS[0] / 2, 0.9)) for rates in (curve.alarms, curve.misses))
        axes.plot(x, y, color=colour, label=f"{label}: EER {curve.eer:.2%}", clip_on=False)
        if threshold is not None:
            index = np.searchsorted(curve.thresholds, threshold)
            axes.plot(x[index], y[index], "o", color=colour, clip_on=False)
    limits = _probit([_TICKS[0] / 2, 0.9])
    axes.plot(limits, limits, ":", color=GREY, linewidth=1)
    labels = [f"{100 * tick:g}%" for tick in _TICKS]
    axes.set_xticks(_probit(_TICKS), labels)
    axes.set_yticks(_probit(_TICKS), labels)
    axes.set(xlim=limits, ylim=limits, xlabel=names[0], ylabel=names[1])
    tidy(axes, title)
    axes.grid(color="#e4e7eb")
    axes.legend(frameon=False, title=None if threshold is None else f"dots: at the threshold, {threshold:.3g}")
    save_figure(figure, path)


def plot_tsne(features: np.ndarray, groupings: Mapping[str, list[str]], attack: np.ndarray, path: PathLike) -> None:
    """As in the LMFD-PAD paper: PCA to 128 dimensions, then t-SNE. One panel for each way to colour the points."""
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    reduced = PCA(min(128, *features.shape), random_state=0).fit_transform(features)
    points = TSNE(perplexity=min(30, (len(features) - 1) / 3), random_state=0).fit_transform(reduced)
    figure = new_figure(5 * len(groupings), 4.6)
    for axes, (title, groups) in zip(
        figure.subplots(1, len(groupings), squeeze=False)[0], groupings.items(), strict=True
    ):
        names = list(dict.fromkeys(sorted(groups)))
        for index, name in enumerate(names):
            for side, marker in ((False, "s"), (True, "x")):
                chosen = points[(np.array(groups) == name) & (attack == side)]
                if len(chosen):
                    label = f"{name}, attack" if side and name != title else name
                    axes.scatter(
                        *chosen.T, s=12, marker=marker, color=f"C{index % 10}", label=label.replace("$", r"\$")
                    )
        tidy(axes, f"t-SNE by {title}")
        axes.set(xticks=[], yticks=[])
        if len(names) <= 6:
            axes.legend(frameon=False, fontsize=8)
    save_figure(figure, path)


def plot_filters(filters: np.ndarray, path: PathLike) -> None:
    """(4, size, size), over the DCT's indices."""
    figure = new_figure(11, 3)
    panels = figure.subplots(1, 4, sharey=True)
    for axes, name, gains in zip(panels, FILTER_NAMES, filters, strict=True):
        image = axes.imshow(gains, "viridis", vmin=-0.3, vmax=1.3)
        axes.set(title=f"{name} frequencies", xlabel="DCT index v")
    panels[0].set_ylabel("DCT index u")
    figure.colorbar(image, ax=panels, label="gain: base + learnt", shrink=0.85)
    save_figure(figure, path)
