"""A map of features, on which similar images lie together."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from guess_solo.reports.pages import Chart, add_legend, shortened

LEGEND_CLASSES = 10


def tsne(features: np.ndarray) -> np.ndarray:
    """2 x N coordinates for N x D features."""
    from sklearn.manifold import TSNE

    perplexity = min(30, len(features) / 3)
    return TSNE(perplexity=perplexity, init="random", random_state=0).fit_transform(features).T


def feature_map(points: np.ndarray, labels: np.ndarray, classes: list[str]) -> Chart:
    """The `points` that `tsne` gives, coloured by the largest classes."""
    x, y = points
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], frame_on=False)

    present, counts = np.unique(labels[labels >= 0], return_counts=True)
    largest = np.sort(present[np.argsort(-counts, kind="stable")[:LEGEND_CLASSES]])
    others = ~np.isin(labels, largest)
    axes.scatter(x[others], y[others], 10, "lightgrey")
    dots = [
        axes.scatter(x[labels == k], y[labels == k], 10, f"C{i}") for i, k in enumerate(largest)
    ]
    if dots:
        names = [textwrap.fill(name, 24) for name in shortened([classes[k] for k in largest], 44)]
        add_legend(axes, dots, names)
    return Chart("Map of the features", figure, f"t-SNE of {len(labels):,} images.")
