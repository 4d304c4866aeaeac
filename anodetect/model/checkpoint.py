"""The file `model.ckpt`: tensors and plain values, so that opening one runs no code."""

import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from anodetect.errors import AnodetectError
from anodetect.files import atomic

FORMAT = "anodetect"
VERSION = 1


def write(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        torch.save({"format": FORMAT, "version": VERSION, **content}, file)


def damaged(path: Path) -> AnodetectError:
    return AnodetectError(f"{path} is damaged or is not an anodetect checkpoint. Copy it again, or train again.")


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise AnodetectError(f"{path} does not exist. Give the folder of a finished run, or a saved model.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load checks no checksums, and never writes compressed members
            intact = all(i.compress_type == zipfile.ZIP_STORED for i in archive.infolist()) and not archive.testzip()
        content = torch.load(path, map_location="cpu", weights_only=True) if intact else {}
        newer = content["version"] > VERSION
    except PermissionError:
        raise
    except Exception:  # whatever a foreign file provokes
        raise damaged(path) from None
    if content.get("format") != FORMAT:
        raise damaged(path)
    if newer:
        raise AnodetectError(
            f"{path} has format version {content['version']}, newer than {VERSION}. Upgrade anodetect."
        )
    return content


def restore(module: nn.Module, state: dict[str, Tensor]) -> None:
    """Load a state whose buffers, such as memory banks, got their shapes in training."""
    for name, _ in list(module.named_buffers(remove_duplicate=False)):
        if name in state:
            owner, _, leaf = name.rpartition(".")
            setattr(module.get_submodule(owner), leaf, state[name])
    module.load_state_dict(state)
