"""Embeddings brought into a plane."""

import numpy as np

PERPLEXITY, STEPS, FEWEST = 30, 500, 5


def tsne(embeddings: np.ndarray, centre: np.ndarray | None) -> np.ndarray | None:
    """A point for each embedding, and a last one for the centre. t-SNE cannot place a point afterwards."""
    from sklearn.manifold import TSNE

    points = embeddings.reshape(len(embeddings), -1)
    points = points if centre is None else np.vstack([points, centre.ravel()])
    if len(points) < FEWEST or points.shape[1] <= 2 or not np.ptp(points, axis=0).any():
        return None
    # Deep SVDD's embeddings lie so close together that their distances would drown in rounding.
    points = (points - points.mean(0)) / points.std(0).max()
    return TSNE(perplexity=min(PERPLEXITY, len(points) / 4), max_iter=STEPS, random_state=0).fit_transform(points)
