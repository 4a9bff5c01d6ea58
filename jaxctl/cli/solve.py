"""Find a controller for a plant."""

from jaxctl.core.fields import setting
from jaxctl.results.result import Result
from jaxctl.solving.solve import SolveSettings, import_plant, run_solve
from jaxctl.solving.solve import best_policy as best_policy
from jaxctl.solving.solve import report as report


class Config(SolveSettings):
    plant: str = setting(help="a built-in plant's name, or FILE.py:Class")


def run(config: Config) -> Result:
    settings = {field.name: getattr(config, field.name) for field in SolveSettings._fields}
    return run_solve(import_plant(config.plant), SolveSettings(**settings), save=True).result
