"""The look that every plot shares, and how one is written. No pyplot: it is global, and wants a display."""

from __future__ import annotations

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgefr.core.errors import InputError
from edgefr.core.files import PathLike, replacing

BLUE, ORANGE, GREY, INK = "#2a6fb0", "#d9731a", "#8a93a0", "#1f2933"
FILTER_NAMES = ("Low", "Middle", "High", "All")  # an LMFD model's
_TYPES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=110, layout="constrained")


def tidy(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, color=INK, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e4e7eb")
    axes.set_axisbelow(True)


def check_plot_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in _TYPES:
        raise InputError(f"expected a plot's name to end in {', '.join(_TYPES)}, got {path}")
    if not Path(path).parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")


def save_figure(figure: Figure, path: PathLike, private: bool = False) -> None:
    check_plot_path(path)
    with replacing(path, private) as draft:
        figure.savefig(draft)
