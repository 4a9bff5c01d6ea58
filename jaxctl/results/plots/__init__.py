"""Figures, drawn from saved results alone. Each command has a module with `figures(result)`."""

import importlib
from pathlib import Path
from types import ModuleType

from jaxctl.results.result import Result, write_whole


def module_for(command: str) -> ModuleType:
    """Importing Matplotlib is slow, so it waits until a figure is wanted."""
    return importlib.import_module(f"{__name__}.{command}")


def draw(result: Result, folder: Path) -> None:
    """Write all of a result's figures into `folder`."""
    import matplotlib

    from jaxctl.results.plots.style import SETTINGS

    with matplotlib.rc_context(SETTINGS):
        for name, figure in module_for(result.summary["command"]).figures(result):
            with write_whole(folder / name) as file:
                figure.savefig(file, format="png", metadata={"Software": None})
