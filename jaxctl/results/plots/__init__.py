"""A result's figures. Each command has a module whose `figures(result)` reads saved data alone.

A result that has a policy gets one more, for which that policy is run from a few starts.
"""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jaxctl.core.errors import InputError, explain
from jaxctl.results.commands import module_of
from jaxctl.results.folder import write_run_file
from jaxctl.results.loading import controller_of, has_policy
from jaxctl.results.plots import episodes
from jaxctl.results.result import Result

EPISODES = "episodes.png"
_MOST_STEPS = 1000


def draw(result: Result, folder: Path, classes: Sequence[Any] = ()) -> list[str]:
    """Write a result's figures into `folder`, and give their names. `classes` are the user's."""
    command, drawn = result.summary["command"], []

    def simulate() -> tuple[Any, ...]:
        plant, policy, horizon = controller_of(result, folder, classes)
        return plant, policy, episodes.simulate(plant, policy, min(horizon, _MOST_STEPS))

    def save(name: str, figure: Any) -> None:
        with write_run_file(folder, name) as file:
            figure.savefig(file, format="png", metadata={"Software": None})
        drawn.append(name)

    # XLA compiles the episodes on one core, while the other draws the rest.
    with ThreadPoolExecutor(1) as background:
        simulation = background.submit(simulate) if has_policy(command) else None
        # Importing Matplotlib is slow, so it waits until now.
        import matplotlib

        from jaxctl.results.plots.style import SETTINGS

        with matplotlib.rc_context(SETTINGS):
            for name, figure in module_of(command, plots=True).figures(result):
                save(name, figure)
            if simulation and isinstance(error := simulation.exception(), Exception):
                # Every restart may have diverged, or a class may be missing. The run still stands.
                cause = error if isinstance(error, InputError) else explain(error)
                print(f"jaxctl: {EPISODES} is not drawn: {cause}", file=sys.stderr)
            elif simulation:
                save(EPISODES, episodes.figure_of(*simulation.result()))
    return drawn
