"""Where files live, and how they are written."""

import errno
import hashlib
import json
import os
import re
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from anodetect.errors import AnodetectError, WriteError, one_line

if TYPE_CHECKING:
    import pandas as pd

FORMULA = r"\s*[=+\-@]|[\t\r]"
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)
LITTER = (".", "__MACOSX", "@eaDir", "Thumbs.db")


def cache_dir() -> Path:
    return Path(os.environ.get("ANODETECT_CACHE_DIR") or user_cache_path("anodetect")).expanduser()


def data_dir() -> Path:
    return Path(os.environ.get("ANODETECT_DATA_DIR") or cache_dir() / "data").expanduser()


def project_file(name: str) -> Path:
    """A file that lies inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / name if (package / name).exists() else package.parent / name


def existing(path: str | os.PathLike[str], key: str = "", cwd: Path = Path()) -> Path:
    if not (found := cwd / Path(path).expanduser()).exists():
        raise AnodetectError(f"{key and f'{key}='}{path} does not exist. Check the path.")
    return found


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file or folder in any error of the disk. torch raises its own error in the wake of one."""
    try:
        yield
    except AnodetectError:
        raise
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError) or (path.is_dir() and cause.errno not in DISK_ERRORS):
            raise
        raise WriteError(
            f"{path} could not be written: {cause.strerror or one_line(cause)}. Make room, or choose another place."
        ) from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` once the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def is_intact(archive: Path) -> bool:
    """Whether a checkpoint's checksums hold. torch.load tests none, and torch.save never compresses."""
    try:
        with zipfile.ZipFile(archive) as opened:
            return all(i.compress_type == zipfile.ZIP_STORED for i in opened.infolist()) and not opened.testzip()
    except PermissionError:
        raise
    except Exception:  # whatever a foreign file provokes
        return False


def safe_name(text: str) -> str:
    """Text fit for a file name. Where that loses something, a hash keeps different texts apart."""
    if re.fullmatch(r"[\w.-]{1,40}", text):
        return text
    return re.sub(r"[^\w.]+", "_", text).strip("_")[-30:] + "_" + hashlib.sha256(text.encode()).hexdigest()[:4]


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, format_: str, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": format_, "version": 1, **content}))


@contextmanager
def read_json(path: Path, format_: str) -> Iterator[dict[str, Any]]:
    """What `write_json` wrote. Whatever the block finds missing or wrong in it counts as damage."""
    try:
        stored = json.loads(existing(path).read_bytes())
        if (stored["format"], stored["version"]) != (format_, 1):
            raise ValueError
        yield stored
    except AnodetectError:
        raise
    except (ValueError, LookupError, TypeError, IsADirectoryError):
        raise AnodetectError(f"{path} is damaged, or is no {format_} that this release can read.") from None


def _inert(text: str) -> str:
    return f"'{text}" if re.match(FORMULA, text) and not re.fullmatch(r"[+-]?\d+(\.\d+)?", text) else text


def as_csv(table: "pd.DataFrame", file: Path | None = None) -> str | None:
    """With an apostrophe before any text that a spreadsheet would run as a formula. Without a file, as text."""
    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        text = table[name].astype("string")
        table[name] = text.map({value: _inert(value) for value in text.dropna().unique()})
    return table.to_csv(file, index=False, header=[_inert(name) for name in table])


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    with atomic(path) as temporary:
        as_csv(table, temporary)


def read_csv(path: Path, numbers: list[str], texts: list[str]) -> "pd.DataFrame":
    """What `write_csv` wrote. The `texts` that it has stay text, even NA or 007, and lose the apostrophe."""
    import pyarrow.compute
    import pyarrow.csv

    table = pyarrow.csv.read_csv(
        path,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(numbers, "float64") | dict.fromkeys(texts, "string")
        ),
    )
    columns = {name: table[name] for name in numbers}
    for name in (name for name in texts if name in table.column_names):
        columns[name] = pyarrow.compute.replace_substring_regex(table[name], f"^'({FORMULA})", r"\1")
    return pyarrow.table(columns).to_pandas()


def files_under(root: Path) -> list[Path]:
    """Every file below a folder, sorted, without hidden files and operating-system litter."""
    found, visited = [], set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_raise):
        visited.add(os.path.realpath(folder))
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(LITTER) and os.path.realpath(Path(folder, name)) not in visited
        )
        found += [Path(folder, name) for name in names if not name.startswith(LITTER)]
    return sorted(found, key=str)


def _raise(error: OSError) -> None:
    raise error


def fingerprint(paths: list[Path]) -> str:
    """A short hash of the files' bytes, in order. A file that cannot be read is left to its reader to report."""
    digest = hashlib.sha256()
    for path in paths:
        if os.access(path, os.R_OK) and path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
