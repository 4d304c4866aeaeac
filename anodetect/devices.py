"""The device of a run, and arithmetic that gives the same result on any."""

import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from anodetect.console import log
from anodetect.errors import AnodetectError, one_line


def gpus_for(trainer: dict[str, Any]) -> list[int]:
    """The GPUs that a `trainer` config allows."""
    if trainer["accelerator"] == "cpu":
        return []
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0  # a driver that is too old still counts them
    if isinstance(named := trainer["devices"], list) and not 0 <= named[0] < count:
        raise AnodetectError(f"trainer.devices={named} names a GPU, but torch finds {count}. Use trainer.devices=1.")
    if not count and trainer["accelerator"] != "auto":
        raise AnodetectError("trainer.accelerator=gpu, but torch finds no CUDA device. Use trainer.accelerator=cpu.")
    return named if isinstance(named, list) else list(range(count))


def device_for(trainer: dict[str, Any], gpu: int | None = None) -> torch.device:
    """This GPU or the first one, if torch can compute on it; else the CPU."""
    if not (gpus := gpus_for(trainer)):
        return torch.device("cpu")
    device = torch.device("cuda", gpus[0] if gpu is None else gpu)
    try:
        (torch.ones(1, device=device) + 1).item()  # a card counts as available even if torch has no kernels for it
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        cause = f"torch cannot compute on {device} ({one_line(error)[:200]})"
        if trainer["accelerator"] != "auto":
            raise AnodetectError(f"{cause}. Install a torch for that card, or use trainer.accelerator=cpu.") from None
        log.warning(f"{cause}, so this runs on the CPU.")
        return torch.device("cpu")
    return device


def described(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Random numbers follow from the seed within this block, and go on after it as if it had not been."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


warnings.filterwarnings("ignore", "Please use the new API settings to control TF32")  # torch 2.9, on the older ones


class _FullPrecision:
    """Within this block, float32 is not rounded to TF32 or bfloat16, whatever the program has chosen for itself.

    Otherwise a score would depend on where it is computed. torch's switches are process-wide, so the first thread to
    enter sets them and the last to leave puts them back.
    """

    def __init__(self) -> None:
        self.lock, self.inside, self.undo = threading.Lock(), 0, ExitStack()

    def _set(self, owner: Any, name: str, value: Any) -> None:
        self.undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def _switch(self) -> None:
        backends: Any = torch.backends
        older_matmul, older_cudnn = "highest", True
        with suppress(RuntimeError):  # the older switches cannot be read once a program has used the newer ones
            older_matmul = torch.get_float32_matmul_precision()
        with suppress(RuntimeError):
            older_cudnn = backends.cudnn.allow_tf32
        operations = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
        operations += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
        for operation in operations:
            self.undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        # Both kinds are set, since torch refuses to work if they disagree.
        self.undo.callback(torch.set_float32_matmul_precision, older_matmul)
        self.undo.callback(setattr, backends.cudnn, "allow_tf32", older_cudnn)
        torch.set_float32_matmul_precision("highest")
        backends.cudnn.allow_tf32 = False
        for operation in operations:
            operation.fp32_precision = "ieee"
        self._set(backends.cudnn, "deterministic", True)
        self._set(backends.cudnn, "benchmark", False)

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self._switch()
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self.undo.close()


_full_precision = _FullPrecision()


@contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """For fitting and scoring: in full precision and without gradients, which a score may still switch on."""
    with _full_precision, torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield
