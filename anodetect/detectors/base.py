"""What a detector's file builds on."""

from anodetect.data.source import Samples as Train
from anodetect.detectors.detector import Detector, in_chunks
from anodetect.detectors.trained import Schedule, Trained, TrainedConfig, one_cycle, with_total

__all__ = ["Detector", "Schedule", "Train", "Trained", "TrainedConfig", "in_chunks", "one_cycle", "with_total"]
