"""The plots of an evaluation and of a run. They need the `plot` extra."""

import collections
import importlib.util
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from keras_bert import files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CLASSES = 100
Curves = Mapping[str, Mapping[int, float]]  # By name, the value at each step.


def available() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def confusion_matrix(pairs: collections.Counter[tuple[str, str]], path: str) -> None:
    """Right answers are blue and mistakes red, each on a scale of its own, so that a few mistakes still show."""
    from matplotlib.figure import Figure

    names, total = _classes_to_show(pairs)
    counts = np.array([[pairs[true, predicted] for predicted in names] for true in names])
    order = _by_likeness(counts) if len(names) > 12 else np.arange(len(names))
    names, counts = [names[index] for index in order], counts[np.ix_(order, order)]
    shares, right = counts / np.maximum(counts.sum(1, keepdims=True), 1), np.eye(len(names), dtype=bool)

    digits = len(str(counts.max()))
    side = max(len(names) * max(0.17, 0.075 * digits), 3.5)
    font_size = 8 if len(names) > 12 else 10
    figure = Figure(figsize=(side, side))
    axes = figure.add_axes((0, 0, 1, 1))
    worst = max(shares[~right].max(initial=0), 0.05)
    axes.imshow(np.ma.masked_where(~right, shares), cmap="Blues", vmin=0, vmax=2)
    axes.imshow(np.ma.masked_where(right | (counts == 0), shares), cmap="Reds", vmin=-0.2 * worst, vmax=1.6 * worst)
    for row, column in np.argwhere(counts):
        axes.text(column, row, counts[row, column], ha="center", va="center_baseline", size=font_size - 1)

    labels = [f"{name[:39]}…" if len(name) > 40 else name for name in names]
    axes.set_yticks(range(len(names)), labels, size=font_size, parse_math=False)
    axes.set_xticks(range(len(names)), labels, rotation=90, size=font_size, parse_math=False)
    edges = np.arange(len(names)) - 0.5
    for draw in (axes.hlines, axes.vlines):
        draw(edges, -0.5, len(names) - 0.5, color="0.9", linewidth=0.5)
        draw(edges[::5] if len(names) > 12 else [], -0.5, len(names) - 0.5, color="0.6", linewidth=0.6)
    shown = f" of the {len(names)} classes, out of {total}, with most mistakes" if total > len(names) else ""
    axes.set(xlabel="Predicted", ylabel="True", title=f"Examples{shown}")
    _save(figure, path)


def _classes_to_show(pairs: collections.Counter[tuple[str, str]]) -> tuple[list[str], int]:
    mistakes: collections.Counter[str] = collections.Counter()
    for (true, predicted), count in pairs.items():
        for name in (true, predicted):
            mistakes[name] += count * (true != predicted)
    return sorted(name for name, _ in mistakes.most_common(MAX_CLASSES)), len(mistakes)


def _by_likeness(counts: np.ndarray) -> np.ndarray:
    """An order in which classes that are taken for each other are neighbours."""
    from scipy.cluster import hierarchy

    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    distances = (2 - shares - shares.T)[np.triu_indices(len(counts), 1)]
    return np.asarray(hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=True)))


def learning_curve(losses: Curves, scores: Curves, best_step: int | None, path: str) -> None:
    from matplotlib.figure import Figure

    panels = {name: curves for name, curves in {"Loss": losses, "Score": scores}.items() if any(curves.values())}
    figure = Figure(figsize=(5.5 * len(panels), 3.8), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        for name, values in curves.items():
            if values:
                axes.plot(list(values), list(values.values()), marker="o" if len(values) < 30 else None, label=name)
        if best_step is not None:
            axes.axvline(best_step, color="0.4", linestyle="--", label="the model that is kept")
        axes.set(xlabel="Step", ylabel=title)
        axes.grid(alpha=0.3)
        axes.legend()
    _save(figure, path)


def _save(figure: "Figure", path: str) -> None:
    with files.atomic_stream(path) as stream, warnings.catch_warnings(action="ignore"):  # Of glyphs that a font lacks.
        figure.savefig(stream, format="png", dpi=110, bbox_inches="tight")
