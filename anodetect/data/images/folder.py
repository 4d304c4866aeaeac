"""Image files, decoded on demand: a plain folder, the MVTec layout, or a folder for each class."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from anodetect.console import log
from anodetect.data.images.form import ImageForm
from anodetect.data.images.reading import read_image
from anodetect.data.images.source import Images
from anodetect.data.source import digests_of, prints_of
from anodetect.errors import AnodetectError, choices, listed
from anodetect.files import files_under, fingerprint

# Formats that cannot be decoded are listed too, so that such a photo is reported and not passed over.
SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pgm", ".ppm", ".avif"),
    *(".jp2", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm"),
}
GOOD = "good"
MOST_VALUES_KEPT = 3 * 32 * 32


class ImageFiles(Images):
    def __init__(self, name: str, files: Sequence[Path | Image.Image], ids: list[str]) -> None:
        super().__init__(name, np.array([id_.encode(errors="backslashreplace").decode() for id_ in ids], dtype=object))
        self.files, self._is_learned_from = files, False
        self.masks: dict[int, Path] = {}
        self._prints: dict[int, int] = {}
        self.below = self.ids
        """Each file's path below the folder that the user filled, which leaves out `train/good/`."""

    @classmethod
    def under(cls, root: Path, folders: list[Path]) -> "ImageFiles":
        found = [file for folder in folders for file in files_under(folder)]
        files = [file for file in found if file.suffix.lower() in SUFFIXES]
        if files and (others := [file.name for file in found if file.suffix.lower() not in SUFFIXES]):
            log.warning(f"Passed over {len(others)} files that are not named as images: {listed(others, 3)}.")
        if not files:
            raise AnodetectError(f"{root} holds no images. Give a folder of PNG, JPEG, TIFF, BMP or WebP files.")
        return cls(str(root), files, [file.as_posix()[len(root.as_posix()) :].lstrip("/") for file in files])

    def _called(self, index: int) -> str:
        return f"{self.ids[index]}: it"

    def chunks(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """A broken image is black."""
        for chunk in indices[:, None]:
            try:
                image = read_image(self.files[chunk[0]])
            except AnodetectError as error:
                self.errors[int(chunk[0])] = f"{self.ids[chunk[0]]}: {error}"
                image = torch.zeros(1, 1, 1)
            yield chunk, image[None]

    def learn_form(self, indices: np.ndarray, to_cross: bool = False) -> ImageForm:
        self._is_learned_from = True
        return super().learn_form(indices, to_cross)

    def named(self, name: Any) -> np.ndarray:
        """A file by its id, its path or its name; the files of a subfolder; or those that fit a pattern."""
        text = Path(str(name)).as_posix()
        paths = np.array([str(file) if isinstance(file, Path) else "" for file in self.files], dtype=object)
        is_named = (self.ids == text) | (paths == str(Path(text).absolute()))
        if not is_named.any():
            patterns = [start + text + end for start in ("", "*/") for end in ("", "/*")]
            is_named = np.array([any(fnmatchcase(id_, pattern) for pattern in patterns) for id_ in self.ids])
        if not is_named.any():
            raise AnodetectError(f"{self.name} has no image {text!r} for data.exclude. {choices(text, self.ids)}")
        return np.flatnonzero(is_named)

    def batch(self, indices: np.ndarray) -> Tensor:
        x = super().batch(indices)
        if self._is_learned_from:
            self._prints |= dict(zip(indices.tolist(), prints_of(x).tolist(), strict=True))
        return x

    def prints(self, indices: np.ndarray) -> np.ndarray:
        """They are noted as the files are read, since decoding one again takes long."""
        if len(unread := np.setdiff1d(indices, list(self._prints))):
            self._prints |= dict(zip(unread.tolist(), super().prints(unread).tolist(), strict=True))
        return np.array([self._prints[index] for index in indices.tolist()], dtype=np.int64)

    def conform(self, form: Any) -> None:
        self._prints = self._prints if form == getattr(self, "form", None) else {}
        self.form = form

    def digests(self, indices: np.ndarray) -> np.ndarray:
        files = (self.files[index] for index in indices)
        return digests_of(fingerprint([file]).encode() if isinstance(file, Path) else file.tobytes() for file in files)

    def subfolders(self, key: str) -> np.ndarray:
        """The first folder in each file's path. A lone file counts as lying in its own folder."""
        names = []
        for path, file in zip(self.below, self.files, strict=True):
            folder, slash, _ = path.partition("/")
            if not slash and not isinstance(file, Path):
                raise AnodetectError(f"{key} is by subfolder, but {path} is not a file. Give its value directly.")
            names.append(folder if slash else file.absolute().parent.name)  # type: ignore[union-attr]
        return np.array(names, dtype=object)

    def matches(self, pattern: str) -> np.ndarray:
        """What a regular expression, or its first group, finds in each file name (in its path, if it has a slash)."""
        if pattern == "subfolder":
            return self.subfolders("data.group")
        try:
            search = re.compile(pattern).search
        except re.error as error:
            raise AnodetectError(f"data.group={pattern} is not a regular expression: {error}.") from None
        found = []
        for path in self.ids:
            if not (match := search(path if "/" in pattern else path.rpartition("/")[2])):
                raise AnodetectError(
                    f"data.group={pattern} finds nothing in {path}. Give a regular expression that finds the object's "
                    "name in every file name, such as '^[^_]+' for the part before the first underscore."
                )
            found.append(match.group(min(1, match.re.groups)))
        return np.array(found, dtype=object)

    def label_by_folder(self, depth: int) -> np.ndarray:
        """Take classes from the folder at this depth of each id."""
        parts = [id_.split("/", depth + 1) for id_ in self.ids]
        for id_, part in zip(self.ids, parts, strict=True):
            if len(part) < depth + 2:
                raise AnodetectError(f"{self.name}: {id_} lies in no class folder. Move it into one.")
        self.classes = np.array([part[depth] for part in parts], dtype=object)
        self.below = np.array([part[-1] for part in parts], dtype=object)
        self.in_test = np.array([depth > 0 and part[0] == "test" for part in parts])
        return self.classes

    def label_defects(self, depth: int, ground_truth: Path) -> None:
        """MVTec's convention: `good` is normal, any other class is a defect with a mask in `ground_truth`."""
        classes = self.label_by_folder(depth)
        self.is_anomaly = (classes != GOOD).astype(np.int8)
        for index in np.flatnonzero(self.is_anomaly).tolist():
            stem = Path(self.below[index]).with_suffix("")
            for name in (f"{stem}_mask.png", f"{stem}.png"):
                if (mask := ground_truth / classes[index] / name).is_file():
                    self.masks.setdefault(index, mask)


@lru_cache(maxsize=2**16)
def _small_image(file: Path, form: ImageForm) -> Tensor:
    return form.seen(form.cut(read_image(file)[None]))


class ClassFiles(ImageFiles):
    """The jobs of a sweep read the same files again and again, so a worker keeps small images decoded."""

    def batch(self, indices: np.ndarray) -> Tensor:
        if prod(self.form.shape) <= MOST_VALUES_KEPT:
            with suppress(AnodetectError):  # the plain path notes which files are broken
                self.sizes[indices] = self.form.shape[1:]
                return torch.cat([_small_image(self.files[index], self.form) for index in indices])
        return super().batch(indices)


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise AnodetectError(f"{path} is not a folder. Give a folder of images, or use data=table for a table.")
    return path.absolute()


def training_folder(path: Path) -> ImageFiles:
    """A folder of normal images, or the MVTec layout."""
    root = _folder(path)
    if (root / "train" / GOOD).is_dir():
        source = ImageFiles.under(root, [f for f in (root / "train" / GOOD, root / "test") if f.is_dir()])
        source.label_defects(1, root / "ground_truth")
        return source
    if (root / "train").is_dir() and (root / "test").is_dir():
        raise AnodetectError(
            f"{path} has train/ and test/ but no train/{GOOD}/. Use data=classes for a folder of each class, or give "
            "the folder that holds only normal images."
        )
    source = ImageFiles.under(root, [root])
    subfolders = {id_.partition("/")[0] for id_ in source.ids if "/" in id_}
    if len(subfolders) > 1 and (good := [name for name in subfolders if name.lower() in (GOOD, "ok", "normal")]):
        raise AnodetectError(
            f"{path} has other folders beside {good[0]}/, which would be learned as normal too. Give {path / good[0]}; "
            f"or, if they are all normal, rename {good[0]}/."
        )
    source.is_anomaly[:] = 0
    return source


def class_folders(path: Path) -> ImageFiles:
    root = _folder(path)
    if not ((root / "train").is_dir() and (root / "test").is_dir()):
        raise AnodetectError(
            f"{path} needs train/<class>/ and test/<class>/. For normal images alone, use data=folder."
        )
    source = ClassFiles.under(root, [root / "train", root / "test"])
    source.label_by_folder(1)
    return source


def input_images(path: Path) -> ImageFiles:
    """Images to score. Their labels are known if they lie in a `test` folder of the MVTec layout."""
    if not path.is_dir():
        return ImageFiles(str(path.parent), [path], [path.name])
    root = path.absolute()
    if (root / "train" / GOOD).is_dir() and (root / "test").is_dir():
        source = ImageFiles.under(root, [root / "test"])
        source.label_defects(1, root / "ground_truth")
        return source
    source = ImageFiles.under(root, [root])
    if root.name == "test" and (root / GOOD).is_dir():
        source.label_defects(0, root.parent / "ground_truth")
    return source
