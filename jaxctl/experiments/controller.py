"""What a user takes away from a run: its best policy, with the plant that it drives."""

import dataclasses
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxctl.errors import InputError
from jaxctl.experiments.config import option
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.results.result import load
from jaxctl.sweeps.run import saved_loop
from jaxctl.sweeps.sweep_file import import_class

_COMMANDS_WITH_A_POLICY = (
    "histograms",
    "generalization",
    "partitions",
    "tabular",
    "elman",
    "sweep",
)


class Controller(NamedTuple):
    plant: Plant
    policy: Policy
    horizon: int
    """The length of the run's own test episodes."""


def load_policy(
    folder: str | Path, *classes: type, where: Mapping[str, Any] | None = None
) -> Controller:
    """A saved run's best policy, chosen on training or validation starts, never on test starts.

    Opening a folder runs none of its code, so a sweep of your own `classes` needs them passed in.
    `where` narrows a sweep to given values of its axes, as {"plant.gravity": 9.8}.
    """
    result = load(folder)
    command = result.summary["command"]
    if command not in _COMMANDS_WITH_A_POLICY:
        raise InputError(f"{folder} holds a `{command}` run, which has no policy")

    def find_class(name: str) -> type:
        name = name.rpartition(":")[2]
        for kind in (each if isinstance(each, type) else type(each) for each in classes):
            if kind.__name__ == name:
                return kind
        raise InputError(
            f"{folder} uses your class {name}: add --classes FILE.py:{name}, "
            "or pass it to load_policy"
        )

    try:
        if command == "sweep" or where:
            loop, horizon = saved_loop(result, where or {}, find_class)
            return Controller(*loop, horizon)
        return importlib.import_module(f"jaxctl.experiments.{command}").best_policy(result)
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"{folder} does not hold a whole run: {error!r}") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SavedRunConfig:
    """What the commands that use a saved policy share."""

    folder: Path = option(dataclasses.MISSING, "a finished run's folder")
    classes: tuple[str, ...] = option((), "your own classes that a sweep used, as FILE.py:Class")

    def controller(self) -> Controller:
        return load_policy(self.folder, *map(import_class, self.classes))
