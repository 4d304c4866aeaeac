"""Heat maps, and the poster's figure of two-dimensional data."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import binary_erosion
from torch import Tensor

from anodetect.data.images import reshape
from anodetect.features.raw import shrunk
from anodetect.files import atomic

LARGEST_HEAT_MAP = 768


def save_heat_map(path: Path, image: Tensor, heat: np.ndarray, region: np.ndarray) -> None:
    """The photo tinted by its heat map, with a red line around the patches that exceed the calibrated threshold."""
    shape = shrunk((3, *image.shape[1:]), LARGEST_HEAT_MAP)
    photo = reshape(image[None], shape)[0].permute(1, 2, 0).numpy()
    grids = torch.tensor(np.stack([(heat - heat.min()) / (np.ptp(heat) or 1), region]), dtype=torch.float32)[:, None]
    warmth = F.interpolate(grids[:1], shape[1:], mode="bilinear")[0, 0].numpy()
    marked = F.interpolate(grids[1:], shape[1:], mode="nearest-exact")[0, 0].numpy() > 0
    opacity = 0.5 * warmth[..., None]
    picture = (1 - opacity) * photo + opacity * colormaps["inferno"](warmth)[..., :3]
    picture[marked & ~binary_erosion(marked, iterations=2)] = 1, 0, 0
    with atomic(path) as temporary:
        Image.fromarray((255 * picture).round().astype(np.uint8)).save(temporary, compress_level=1)


def save_plane_figure(run: Path) -> None:
    """Figure 3 of the poster: the normal test points, their representation and their reconstruction."""
    with np.load(run / "samples.npz") as samples:
        if "reconstructed_points" not in samples or samples["embeddings"].shape[1] != 2:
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
