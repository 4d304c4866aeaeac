"""A form from the plain values that checkpoints hold."""

from typing import Any

from anodetect.data.images.pixels import ImageForm
from anodetect.data.source import Form
from anodetect.data.tables.form import Column, TableForm


def form_from(stored: Any) -> Form:
    if "columns" in stored:
        stored = dict(stored)
        of_all = {"mark": stored.pop("decimal", ".")}  # format 1 has one mark for the whole table
        return TableForm(**stored | {"columns": [Column(**of_all | column) for column in stored["columns"]]})
    return ImageForm(**stored)
