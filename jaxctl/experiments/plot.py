"""Redraw a saved run's figures."""

import dataclasses
from pathlib import Path

from jaxctl.errors import InputError
from jaxctl.experiments.config import option
from jaxctl.results import plots
from jaxctl.results.result import load


@dataclasses.dataclass(frozen=True)
class Config:
    folder: Path = option(dataclasses.MISSING, "a finished run's folder")


def main(config: Config) -> None:
    result = load(config.folder)
    try:
        plots.draw(result, config.folder)
    except (KeyError, ModuleNotFoundError) as error:
        raise InputError(f"{config.folder} does not hold a whole run: {error!r}") from None
    print(f"Drew {', '.join(result.summary['figures'])} in {config.folder}")
