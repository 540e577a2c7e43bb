"""The pictures in a run folder."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MAX_LABELS = 50
MAX_NAME = 24


def learning_curve(history: list[dict[str, float]], path: Path) -> None:
    """Draw each figure in `history` against the epoch, side by side."""
    names = list(dict.fromkeys(name for epoch in history for name in epoch if name != "epoch"))
    figure = Figure(figsize=(4.5 * len(names), 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        epochs = [epoch for epoch in history if name in epoch]
        axes.plot([epoch["epoch"] for epoch in epochs], [epoch[name] for epoch in epochs], ".-")
        axes.set(xlabel="epoch", title=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.savefig(path)


def transitions(scores: np.ndarray, labels: list[str], path: Path) -> None:
    """Draw the learnt scores `[previous, next]`, for the labels with the strongest ones."""
    strength = np.abs(np.nan_to_num(scores, neginf=0))
    title = "transition scores; grey is forbidden"
    figure, axes, shown = _matrix(labels, strength.sum(0) + strength.sum(1), title)
    limit = strength.max() or 1
    # Infinite entries are transparent.
    axes.set_facecolor("darkgrey")
    image = axes.imshow(scores[np.ix_(shown, shown)], cmap="RdBu", vmin=-limit, vmax=limit)
    axes.set(ylabel="previous label", xlabel="next label")
    figure.colorbar(image, shrink=0.8)
    figure.savefig(path)


def confusions(counts: np.ndarray, labels: list[str], path: Path) -> None:
    """Draw what share of each gold label got each prediction, for the commonest labels."""
    totals = counts.sum(1)
    figure, axes, shown = _matrix(labels, totals, "share of each gold label")
    shares = counts / np.maximum(totals, 1)[:, None]
    # Mistakes are the point, and they are small beside the diagonal.
    image = axes.imshow(shares[np.ix_(shown, shown)], cmap="Blues", norm=PowerNorm(0.5, 0, 1))
    axes.set(ylabel="gold label", xlabel="predicted label")
    figure.colorbar(image, shrink=0.8)
    figure.savefig(path)


def _matrix(
    labels: list[str], importance: np.ndarray, title: str
) -> tuple[Figure, Axes, np.ndarray]:
    """Labelled axes for a square matrix, and the indices of the labels on them."""
    shown = np.sort(np.argsort(-importance, kind="stable")[:MAX_LABELS])
    if len(shown) < len(labels):
        title += f" ({len(shown)} of {len(labels)} labels)"
    side = 3.5 + 0.16 * len(shown)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    names = [labels[index][:MAX_NAME] for index in shown]
    axes.set_xticks(range(len(shown)), names, rotation=90, parse_math=False)
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    axes.set_title(title)
    return figure, axes, shown
