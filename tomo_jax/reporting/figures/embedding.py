"""t-SNE of the structures' features, by class and by domain (Fig. 7)."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.manifold import TSNE

from tomo_jax.reporting.figures.canvas import add_class_legend, colours, drawing

_PERPLEXITY = 30
_DOMAINS = (("source", "o", "black"), ("target", "x", "magenta"))


class Embedding(NamedTuple):
    points: np.ndarray
    """[structures, 2]."""
    labels: np.ndarray
    domains: np.ndarray
    """0 for the source and 1 for the target."""

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, domains: np.ndarray) -> "Embedding":
        if len(np.unique(features, axis=0)) < 3:
            return cls(np.zeros((len(features), 2)), labels, domains)
        perplexity = min(_PERPLEXITY, len(features) / 3)
        points = TSNE(perplexity=perplexity, random_state=0).fit_transform(features)
        return cls(points, labels, domains)


def draw_embeddings(path: Path, methods: Mapping[str, Embedding], classes: Sequence[str]) -> None:
    """A row for each method."""
    with drawing(path, len(methods), 2, (4.0, 3.4)) as axes:
        for (by_class, by_domain), (name, embedding) in zip(axes, methods.items(), strict=True):
            for number, (domain, marker, colour) in enumerate(_DOMAINS):
                own = embedding.domains == number
                x, y = embedding.points[own].T
                by_class.scatter(x, y, 14, colours(embedding.labels[own]) * 0.85, marker=marker)
                by_domain.scatter(x, y, 14, colour, marker=marker, label=domain, alpha=0.6)
            by_class.set(title=f"{name}, by class", xticks=[], yticks=[])
            by_domain.set(title=f"{name}, by domain", xticks=[], yticks=[])
        axes[0, 1].legend()
        add_class_legend(axes[0, 0].figure, classes)
