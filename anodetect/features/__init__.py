"""From raw input to what a detector sees."""

from typing import Any

from anodetect.features.base import Features
from anodetect.features.gradients import Gradients
from anodetect.features.pretrained import DINOv2, ResNet18
from anodetect.features.raw import Raw

FEATURES: dict[str, Any] = {"raw": Raw, "gradients": Gradients, "resnet18": ResNet18, "dinov2": DINOv2}

__all__ = ["FEATURES", "Features"]
