"""Settings that check themselves. The command line's flags are made from these fields."""

import dataclasses
import math
import types
import typing
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from jaxctl.engine.randomness import MAX_SEED
from jaxctl.errors import InputError, require_count, require_real


def option(default: Any, help: str, **limits: Any) -> Any:
    """A setting. Its limits are `least` or `above`, `most` or `below`, and `infinite`."""
    return dataclasses.field(default=default, metadata={"help": help, **limits})


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def plain_type(field: dataclasses.Field) -> Any:
    """The field's type, without `| None`."""
    if typing.get_origin(field.type) in (typing.Union, types.UnionType):
        return typing.get_args(field.type)[0]
    return field.type


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """What every experiment takes. A setting left at None takes its preset's value."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    seed: int = option(0, "decides every random number", least=0, most=MAX_SEED)
    dtype: Literal["float32", "float64"] = option("float32", "precision")
    out: Path | None = option(None, "result folder (default: one under results/runs/)")
    plots: bool = option(True, "draw the figures")
    overwrite: bool = option(False, "replace a different run in the result folder")

    def __post_init__(self) -> None:
        preset = self.preset_values()
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            value = preset.get(field.name) if value is None else value
            if value is not None:
                value = _checked(flag_name(field.name), value, plain_type(field), field.metadata)
            object.__setattr__(self, field.name, value)

    def preset_values(self) -> dict[str, Any]:
        return self.presets.get(getattr(self, "preset", "default"), {})

    @classmethod
    def from_summary(cls, summary: dict[str, Any]) -> Self:
        """The config of a saved run."""
        saved = summary["config"].items()
        values: Any = {name: math.inf if value == "inf" else value for name, value in saved}
        return cls(**values)

    def settings(self) -> dict[str, Any]:
        """What decides the result, apart from the content of input files."""
        ignored = ("out", "plots", "overwrite")
        fields = [field for field in dataclasses.fields(self) if plain_type(field) is not Path]
        return {f.name: getattr(self, f.name) for f in fields if f.name not in ignored}


def _checked(flag: str, value: Any, kind: Any, limits: Any) -> Any:
    if typing.get_origin(kind) is tuple:
        if len(value) == 0 or len(set(value)) < len(value):
            raise InputError(f"{flag} needs one or more values, all different")
        return tuple(_checked(flag, item, typing.get_args(kind)[0], limits) for item in value)
    if typing.get_origin(kind) is Literal:
        if value not in typing.get_args(kind):
            raise InputError(f"{flag} must be one of {typing.get_args(kind)}, not {value!r}")
        return value
    if kind is int:
        require_count(flag, value, limits["most"], limits.get("least", 1))
    if kind is float:
        require_real(flag, value, limits)
    return kind(value)
