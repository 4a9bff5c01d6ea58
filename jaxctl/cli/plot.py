"""Redraw a saved run's figures."""

from pathlib import Path

from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting
from jaxctl.results import plots
from jaxctl.results.config import Flags
from jaxctl.results.result import load


class Config(Flags):
    folder: Path = setting(help="a finished run's folder")


def main(config: Config) -> None:
    result = load(config.folder)
    try:
        plots.draw(result, config.folder)
    except (KeyError, ImportError) as error:
        raise InputError(f"{config.folder} does not hold a whole run: {error!r}") from None
    print(f"Drew {', '.join(result.summary['figures'])} in {config.folder}")
