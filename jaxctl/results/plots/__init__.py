"""Figures, drawn from saved results alone. Each command has a module with `figures(result)`."""

from pathlib import Path

from jaxctl.results.commands import module_of
from jaxctl.results.folder import write_run_file
from jaxctl.results.result import Result


def draw(result: Result, folder: Path) -> None:
    """Write all of a result's figures into `folder`. Importing Matplotlib is slow, so it waits."""
    import matplotlib

    from jaxctl.results.plots.style import SETTINGS

    with matplotlib.rc_context(SETTINGS):
        for name, figure in module_of(result.summary["command"], plots=True).figures(result):
            with write_run_file(folder, name) as file:
                figure.savefig(file, format="png", metadata={"Software": None})
