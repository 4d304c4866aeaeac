"""How well heat maps find the pixels of known defects."""

import numpy as np
import torch
from scipy import ndimage

from anodetect.conformal import metrics
from anodetect.data.images.folder import ImageFiles
from anodetect.data.images.pixels import reshape
from anodetect.data.images.reading import read_image
from anodetect.data.source import Samples
from anodetect.errors import AnodetectError

BINS = 4096


def _defect_in(source: ImageFiles, index: int) -> np.ndarray:
    try:
        mask = source.form.cropped(read_image(source.masks[index])[None])
    except AnodetectError as error:
        raise AnodetectError(f"{source.masks[index]}: {error}") from None
    seen = reshape(mask, (mask.shape[1], *source.form.shape[1:]))[0].amax(0)
    return (seen > seen.max() / 2).numpy()


def pixel_metrics(samples: Samples, heat: np.ndarray) -> dict[str, float | None]:
    """Over the normal images and the defective ones that have a mask, at the size that the model sees."""
    source = samples.source
    if not isinstance(source, ImageFiles) or not source.masks:
        return {"pixel_auroc": None, "aupro": None}
    size, (normal, defective, by_region) = source.form.shape[1:], np.zeros((3, BINS))
    edges = np.quantile(heat, 1 - np.linspace(1, 0, BINS + 1)[1:-1] ** 2)
    for index, grid in zip(samples.indices.tolist(), torch.from_numpy(heat), strict=True):
        if index not in source.masks and source.is_anomaly[index] != 0:
            continue
        regions = (
            np.zeros(size, int)
            if index not in source.masks
            else ndimage.label(_defect_in(source, index), np.ones((3, 3)))[0]
        )
        bins, regions = np.searchsorted(edges, reshape(grid[None, None], (1, *size)).numpy().ravel()), regions.ravel()
        is_defect = regions > 0
        normal += np.bincount(bins[~is_defect], minlength=BINS)
        defective += np.bincount(bins[is_defect], minlength=BINS)
        by_region += np.bincount(bins[is_defect], 1 / np.bincount(regions)[regions[is_defect]], BINS)
    return {"pixel_auroc": metrics.binned_auroc(normal, defective), "aupro": metrics.binned_aupro(normal, by_region)}
