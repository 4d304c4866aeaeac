"""The file `model.ckpt`: tensors and plain values, so that opening one runs no code."""

from pathlib import Path
from typing import Any

import torch

from anodetect.errors import AnodetectError
from anodetect.files import atomic, is_intact

FORMAT = "anodetect"
VERSION = 4
"""Each version added state. What an older file lacks is filled in as it is loaded."""


def write(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        torch.save({"format": FORMAT, "version": VERSION, **content}, file)


def damaged(path: Path) -> AnodetectError:
    return AnodetectError(
        f"{path} is damaged or is not an anodetect checkpoint. Copy it again, or run its training command again."
    )


def read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise AnodetectError(f"{path} does not exist. Give the folder of a finished run, or a saved model.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True) if is_intact(path) else {}
        newer = content.get("format") == FORMAT and content["version"] > VERSION
    except PermissionError:
        raise
    except Exception:  # whatever a foreign file provokes
        raise damaged(path) from None
    if "pytorch-lightning_version" in content:
        raise AnodetectError(f"{path} is Lightning's checkpoint, which has no calibration. Give the run's model.ckpt.")
    if content.get("format") != FORMAT:
        raise damaged(path)
    if newer:
        raise AnodetectError(
            f"{path} has format version {content['version']}, newer than {VERSION}. Upgrade anodetect."
        )
    return content
