"""Features on disk, so that memory does not grow with the number of photos."""

import tempfile

import numpy as np
import torch
from torch import Tensor

from anodetect.errors import AnodetectError


class Spool:
    """Rows in half precision, in a file without a name that goes when this does."""

    def __init__(self, width: int) -> None:
        self.width, self.file = width, tempfile.TemporaryFile()  # noqa: SIM115

    def __del__(self) -> None:
        self.file.close()

    def append(self, rows: Tensor) -> None:
        try:
            self.file.seek(0, 2)
            self.file.write(rows.half().cpu().numpy().data)
            self.file.flush()
        except OSError as error:
            raise AnodetectError(
                f"The photos' features cannot be kept in {tempfile.gettempdir()} ({error.strerror}). Make room there, "
                "set TMPDIR to another folder, or lower model.most_images."
            ) from None

    def __getitem__(self, places: np.ndarray) -> Tensor:
        rows = np.empty((len(places), self.width), np.float16)
        for row, place in zip(rows, places.tolist(), strict=True):
            self.file.seek(place * row.nbytes)
            self.file.readinto(row.data)
        return torch.from_numpy(rows).float()
