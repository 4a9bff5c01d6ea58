"""Check a hand-written plant."""

import dataclasses

from jaxctl.errors import InputError
from jaxctl.experiments.config import option
from jaxctl.sweeps.checker import check
from jaxctl.sweeps.description import build
from jaxctl.sweeps.sweep_file import import_class


@dataclasses.dataclass(frozen=True)
class Config:
    plant: str = option(dataclasses.MISSING, "FILE.py:Class, or module:Class")


def main(config: Config) -> None:
    findings = check(build(config.plant, "plant", import_class))
    print("\n".join(map(str, findings)) or "No mistakes found, and nothing known to be slow.")
    if errors := sum(finding.kind == "error" for finding in findings):
        raise InputError(f"{config.plant} has {errors} error{'s' * (errors > 1)}")
