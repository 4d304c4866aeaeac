"""Why an image scores as it does, as a picture."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from anodetect.detectors.base import Detector
from anodetect.model.scorer import Scorer


def _with_members(detector: Detector) -> Iterator[Detector]:
    return (module for module in detector.modules() if isinstance(module, Detector))


def _implements(detector: Detector, method: str) -> bool:
    return getattr(type(detector), method) is not getattr(Detector, method)


def having(method: str, detector: Detector) -> Detector | None:
    """The detector, or else the first of its members, that implements this optional method."""
    return next((member for member in _with_members(detector) if _implements(member, method)), None)


def _saliency(detector: Detector, pixels: Tensor) -> Tensor:
    """How far the score would fall, to first order, if each pixel faded into the image's background."""
    with torch.enable_grad():
        (slope,) = torch.autograd.grad(detector.score(z := pixels.clone().requires_grad_()).sum(), z)
    contrast = pixels - pixels.flatten(2).median(2).values[..., None, None]
    return F.avg_pool2d((slope * contrast).sum(1, keepdim=True), 3, 1, 1)[:, 0].relu()


@torch.no_grad()
def pictures(scorer: Scorer, images: Tensor) -> Tensor | None:
    """For each image, what its reconstruction leaves over, or a heat map. None if the detector can give neither."""
    for detector in _with_members(scorer.detector):
        is_grid = len(detector.shape) == 3
        if _implements(detector, "explain") and (is_grid or detector.features.locates):
            residual = detector.explain(detector.encode(images))
            assert residual is not None
            return (residual if is_grid else detector.features.locate(images, residual)).cpu()
        if detector.differentiable and is_grid:
            return _saliency(detector, detector.encode(images)).cpu()
    return None
