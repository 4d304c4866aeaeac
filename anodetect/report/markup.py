"""The HTML templates. They escape all text."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from anodetect.report.formats import spelled
from anodetect.report.summary import facts, headline

templates = Environment(
    loader=PackageLoader("anodetect.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
templates.globals |= {"spelled": spelled, "facts": facts, "headline": headline}
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def part(name: str, *arguments: Any) -> str:
    """One of the macros of parts.html."""
    return f'<div class="anodetect">{getattr(templates.get_template("parts.html").module, name)(*arguments)}</div>'
