"""Write a saved run's best policy as a C header or a NumPy file."""

from pathlib import Path

from jaxctl.cli.saved import SavedRunFlags
from jaxctl.core.fields import setting
from jaxctl.results.export import export


class Config(SavedRunFlags):
    out: Path = setting(help="the file to write: NAME.h for C, or NAME.py for NumPy", flag=True)
    overwrite: bool = setting(False, "replace the file if it exists")


def main(config: Config) -> None:
    plant, policy, _ = config.controller()
    export(plant, policy, config.out, config.overwrite)
    print(f"Wrote {config.out}. Its opening comment says how to call it.")
