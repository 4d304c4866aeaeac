"""Types for config keys, and the check of values against them."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from inspect import Parameter, signature
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError

from anodetect.errors import AnodetectError, choices


class Schema(BaseModel):
    """A group of keys. Any other key is refused."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def idle(self, is_table: bool) -> dict[str, str]:
        """The keys that have no effect given the others and the kind of data, each with the reason."""
        return {}


def rule(holds: Callable[[Any], bool], demand: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(demand)
        return value

    return AfterValidator(check)


Whole = Annotated[int, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Several = Annotated[int, Field(ge=2)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, rule(lambda v: 0 < v < 1, "must be a fraction between 0 and 1, such as 0.05 for 5%")]
Name = Annotated[Any, rule(lambda value: isinstance(value, str | int | float) and value != "", "must be a name")]
Side = Annotated[int, Field(ge=8, le=1024)]
Widths = list[Count]
Score = Literal["default", "plain"]
Scaling = Literal["standard", "root", "robust", "tempered", "none"]

S = TypeVar("S", bound=Schema)


def plain(value: Any) -> Any:
    """As YAML would hold it: lists for tuples, text for paths, and Python's numbers for NumPy's."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if type(value).__module__ == "numpy" else value


def _refusal(error: ValidationError, values: dict[str, Any], prefix: str) -> AnodetectError:
    fault = error.errors()[0]
    key = str(fault["loc"][0])
    if fault["type"] == "missing":
        return AnodetectError(f"{prefix}{key} is missing. Give it a value.")
    return _wrong_value(error, prefix + key, values[key])


def _wrong_value(error: ValidationError, key: str, value: Any) -> AnodetectError:
    demand = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "must")
    whose = "each of " if isinstance(value, list) and error.errors()[0]["input"] is not value else ""
    return AnodetectError(f"{whose}{key}={'null' if value is None else value} {demand}.")


def _require_known(values: dict[str, Any], known: list[str], prefix: str) -> None:
    for key in values:
        if key not in known:
            advice = choices(key, known) if known else "It takes none."
            raise AnodetectError(f"There is no key {f'{prefix}{key}'!r}. {advice}")


def checked(schema: type[S], values: Any, prefix: str = "") -> S:
    if not isinstance(values, dict):
        raise AnodetectError(f"{prefix[:-1]} is a group of keys, and cannot be {values}. See --help.")
    if schema.model_config["extra"] == "forbid":
        _require_known(values, list(schema.model_fields), prefix)
    try:
        return schema(**values)
    except ValidationError as error:
        raise _refusal(error, values, prefix) from None


def check_arguments(
    function: Callable[..., Any], values: dict[str, Any], prefix: str, given: Sequence[str] = (), typed: bool = True
) -> None:
    """The same check, with a function's signature as the schema. The arguments named in `given` are not keys."""
    parameters = signature(function).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in given}
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        _require_known(values, list(named), prefix)
    for key, parameter in named.items():
        if key not in values and parameter.default is Parameter.empty:
            raise AnodetectError(f"{prefix}{key} is missing. Give it a value.")
        if key in values and typed and parameter.annotation is not Parameter.empty:
            try:
                with suppress(PydanticUserError):  # an annotation that it cannot check
                    adapter = TypeAdapter(parameter.annotation, config=ConfigDict(arbitrary_types_allowed=True))
                    adapter.validate_python(values[key], strict=True)
            except ValidationError as error:
                raise _wrong_value(error, prefix + key, values[key]) from None
