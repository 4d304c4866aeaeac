"""The poster's figure of two-dimensional data."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from anodetect.files import atomic


def save_plane_figure(run: Path) -> None:
    """Figure 3 of the poster: the normal test points, their representation and their reconstruction."""
    with np.load(run / "samples.npz") as samples:
        if "reconstructed_points" not in samples or np.shape(samples.get("embeddings"))[1:] != (2,):
            return
        normal = samples["embedding_is_anomaly"] == 0
        points, embedded, restored = (samples[key][normal] for key in ("points", "embeddings", "reconstructed_points"))
    figure = Figure(figsize=(12, 4), layout="constrained")
    data, representation, reconstruction = figure.subplots(1, 3)
    data.scatter(*points.T, s=4)
    representation.scatter(*embedded.T[::-1], s=4)
    representation.set(xlabel="free coordinate", ylabel="invariant")
    reconstruction.scatter(*points.T, s=4, label="data")
    reconstruction.scatter(*restored.T, s=4, label="invariant set to zero")
    reconstruction.legend()
    for axes, title in zip(
        figure.axes, ("(a) Data", "(b) Invariant representation", "(c) Reconstruction"), strict=True
    ):
        axes.set_title(title)
        axes.set_aspect("equal", adjustable="datalim")
    with atomic(run / "figure.png") as temporary:
        figure.savefig(temporary, dpi=110)
