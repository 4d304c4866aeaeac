"""A form as the plain values and tensors that checkpoints hold, and back."""

from dataclasses import asdict
from typing import Any

import torch

from anodetect.data.images.form import ImageForm
from anodetect.data.logs.log import LogForm
from anodetect.data.logs.process import Process
from anodetect.data.logs.times import Clock
from anodetect.data.source import Form
from anodetect.data.tables.form import Column, TableForm


def stored_form(form: Any) -> dict[str, Any]:
    stored = asdict(form)
    if isinstance(form, LogForm):
        stored["process"]["known"] = {name: torch.tensor(own) for name, own in form.process.known.items()}
    return stored


def form_from(stored: Any) -> Form:
    if "columns" not in stored:
        return ImageForm(**stored)
    stored = dict(stored)
    of_all = {"mark": stored.pop("decimal", ".")}  # format 1 has one mark for the whole table
    stored["columns"] = [Column(**of_all | column) for column in stored["columns"]]
    if "process" not in stored:
        return TableForm(**stored)
    known = {name: own.cpu().numpy() for name, own in stored["process"]["known"].items()}
    return LogForm(
        **stored | {"clock": Clock(**stored["clock"]), "process": Process(stored["process"]["machines"], known)}
    )
