"""A run's settings. The command line's flags are made from these fields."""

import math
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from jaxctl.core.errors import InputError
from jaxctl.core.fields import kinds, setting
from jaxctl.core.ranges import MAX_SEED
from jaxctl.core.struct import Struct, field_values


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


class Flags(Struct):
    """The settings of any command."""

    def _label(self, field: str) -> str:
        return flag_name(field)

    def __post_init__(self) -> None:
        for name, values in field_values(self).items():
            if isinstance(values, list):
                if len(values) == 0 or len(set(values)) < len(values):
                    raise InputError(f"{flag_name(name)} needs one or more values, all different")
                vars(self)[name] = tuple(values)


class Config(Flags):
    """What every experiment takes. A setting left at None takes its preset's value."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    seed: int = setting(0, "decides every random number", least=0, most=MAX_SEED)
    dtype: Literal["float32", "float64"] = setting("float32", "the precision")
    out: Path | None = setting(None, "the result folder; by default, one under results/runs/")
    plots: bool = setting(True, "draw the figures")
    overwrite: bool = setting(False, "replace a different run in the result folder")

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(
            {n: v for n, v in self.preset_values().items() if getattr(self, n) is None}
        )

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
        paths = {field.name for field in self._fields if Path in kinds(field)}
        return {
            n: v for n, v in field_values(self).items() if n not in {"plots", "overwrite", *paths}
        }
