"""What the commands that use a saved policy share."""

from pathlib import Path

from jaxctl.core.fields import setting
from jaxctl.core.user_code import import_class
from jaxctl.results.config import Flags
from jaxctl.results.loading import Controller, load_policy


class SavedRunFlags(Flags):
    folder: Path = setting(help="a finished run's folder")
    classes: tuple[str, ...] = setting((), "your own classes that the run used, as FILE.py:Class")

    def controller(self) -> Controller:
        return load_policy(self.folder, *map(import_class, self.classes))
