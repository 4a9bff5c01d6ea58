"""Every command, and the modules that hold it. They are imported only when used."""

import importlib
from types import ModuleType

_CAR, _POLE = "papers.mountain_car", "papers.cart_pole"
# The package of each command's module, and what the command does.
COMMANDS = {
    "histograms": (_CAR, "Mountain Car: uniform against partitioned policies, over many restarts"),
    "generalization": (_CAR, "Mountain Car: how those policies do from new starts"),
    "partitions": (_CAR, "Mountain Car: N x N regions trained jointly, against the optimum"),
    "rates": (_CAR, "how fast qSGD converges, with sinusoidal and with random probes"),
    "tabular": (_POLE, "cart-pole: Q-learning with a table"),
    "elman": (_POLE, "cart-pole: Q-learning with an Elman network"),
    "solve": ("cli", "find a near-optimal controller for a plant, with no tuning"),
    "sweep": ("cli", "train many restarts at every combination of settings in a TOML file"),
    "check": ("cli", "name the mistakes in your own plant, and what makes it slow"),
    "throughput": ("cli", "measure the speed of each plant, policy and learner on this machine"),
    "evaluate": ("cli", "run a saved run's best policy from each start in a file, and print CSV"),
    "animate": ("cli", "draw a saved run's best policy as a GIF"),
    "export": ("cli", "write a saved run's best policy as a C header or a NumPy file"),
    "plot": ("cli", "redraw a saved run's figures"),
    "demo": ("cli", "serve the interactive page on 127.0.0.1"),
}


def module_of(command: str, plots: bool = False) -> ModuleType:
    """The module that runs `command`, or the one that draws its figures."""
    package = COMMANDS[command][0]
    if plots:
        package = "results.plots" if package == "cli" else f"{package}.plots"
    return importlib.import_module(f"jaxctl.{package}.{command}")
