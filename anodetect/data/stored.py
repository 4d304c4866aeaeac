"""A form from the plain values that checkpoints hold."""

from typing import Any

from anodetect.data.images.pixels import ImageForm
from anodetect.data.source import Form
from anodetect.data.tables.table import Column, TableForm


def form_from(stored: Any) -> Form:
    if "columns" in stored:
        return TableForm(**stored | {"columns": [Column(**column) for column in stored["columns"]]})
    return ImageForm(**stored)
