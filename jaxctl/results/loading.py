"""What a user takes away from a run: its best policy, with the plant that it drives."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxctl.core.errors import InputError
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy
from jaxctl.results.commands import COMMANDS, module_of
from jaxctl.results.result import Result, load


class Controller(NamedTuple):
    plant: Plant
    policy: Policy
    horizon: int
    """The length of the run's own test episodes."""


def load_policy(
    folder: str | Path, *classes: Any, where: Mapping[str, Any] | None = None
) -> Controller:
    """The best policy of the run in `folder`, chosen on training or validation starts.

    Opening a folder runs none of its code, so a sweep of your own `classes` needs them passed in.
    Pass an instance where a field held code, such as a Flax module. `where` narrows a sweep to
    given values of its axes, as {"plant.gravity": 9.8}.
    """
    return controller_of(load(folder), folder, classes, where)


def has_policy(command: str) -> bool:
    return command in COMMANDS and hasattr(module_of(command), "best_policy")


def controller_of(
    result: Result, folder: str | Path, classes: Sequence[Any], where: Mapping | None = None
) -> Controller:
    """Like `load_policy`, for a result that is already in memory."""
    if not has_policy(command := result.summary["command"]):
        raise InputError(f"{folder} holds a `{command}` run, which has no policy")
    module = module_of(command)

    def find_class(name: str) -> Any:
        name = name.rpartition(":")[2]
        for each in classes:
            if getattr(each, "__name__", type(each).__name__) == name:
                return each
        raise InputError(
            f"{folder} uses your class {name}: add --classes FILE.py:{name}, "
            "or pass it to load_policy"
        )

    try:
        if "groups" in result.summary:
            return module.best_policy(result, where or {}, find_class)
        if where:
            raise InputError(f"a `{command}` run has no axes for `where` to narrow")
        return module.best_policy(result)
    except (KeyError, TypeError, IndexError) as error:
        raise InputError(f"{folder} does not hold a whole run: {error!r}") from None
