"""Redraw a saved run's figures."""

from jaxctl.cli.saved import SavedRunFlags
from jaxctl.core.errors import InputError
from jaxctl.core.user_code import import_class
from jaxctl.results import plots
from jaxctl.results.result import load

Config = SavedRunFlags


def main(config: Config) -> None:
    result, classes = load(config.folder), list(map(import_class, config.classes))
    try:
        drawn = plots.draw(result, config.folder, classes)
    except (KeyError, ImportError) as error:
        raise InputError(f"{config.folder} does not hold a whole run: {error!r}") from None
    print(f"Drew {', '.join(drawn)} in {config.folder}")
