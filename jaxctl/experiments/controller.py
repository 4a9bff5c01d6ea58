"""What a user takes away from a run: its best policy, with the plant that it drives."""

import importlib
from pathlib import Path
from typing import NamedTuple

from jaxctl.errors import InputError
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.results.result import load

_COMMANDS_WITH_A_POLICY = ("histograms", "generalization", "partitions", "tabular", "elman")


class Controller(NamedTuple):
    plant: Plant
    policy: Policy
    horizon: int
    """The length of the run's own test episodes."""


def load_policy(folder: str | Path) -> Controller:
    """A saved run's best policy, chosen on training or validation starts, never on test starts."""
    result = load(folder)
    command = result.summary["command"]
    if command not in _COMMANDS_WITH_A_POLICY:
        raise InputError(f"{folder} holds a `{command}` run, which has no policy")
    try:
        return importlib.import_module(f"jaxctl.experiments.{command}").best_policy(result)
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"{folder} does not hold a whole run: {error!r}") from None
