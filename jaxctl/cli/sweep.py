"""Run the sweep that a TOML file describes, on one machine or on several."""

import re
from pathlib import Path
from typing import Literal

import jax

from jaxctl.core.errors import InputError
from jaxctl.core.fields import same_as, setting
from jaxctl.engine.machines import Refused
from jaxctl.results import config
from jaxctl.results.result import Result
from jaxctl.sweeps.report import report as report
from jaxctl.sweeps.run import SweepSettings, run_sweep
from jaxctl.sweeps.saved import best_policy as best_policy
from jaxctl.sweeps.sweep_file import read_sweep

_DAY = 24 * 3600


class Config(config.Config):
    file: Path = setting(help="the sweep, in TOML")
    restarts: int | None = same_as(SweepSettings, "restarts", None)
    seed: int | None = same_as(SweepSettings, "seed", None)  # type: ignore[assignment]
    dtype: Literal["float32", "float64"] | None = same_as(SweepSettings, "dtype", None)  # type: ignore[assignment]
    coordinator: str | None = setting(None, "HOST:PORT of process 0, for several machines")
    processes: int = setting(1, "how many processes share the sweep", most=1024)
    process: int = setting(0, "this one's number, from 0", least=0, most=1023)

    def _check_together(self) -> None:
        if (self.coordinator is None) != (self.processes == 1) or self.process >= self.processes:
            raise InputError(
                "several machines need --coordinator, --processes and a --process below that"
            )
        port = re.fullmatch(r".+:(\d{1,5})", self.coordinator or "host:1")
        if not port or not 0 < int(port[1]) < 2**16:
            raise InputError(f"--coordinator must be HOST:PORT, not {self.coordinator!r}")


def run(config: Config) -> Result:
    if config.coordinator is None:
        return _run(config)
    # The processes share no computation. JAX's own services would hang on some host names, and
    # swallow SIGTERM.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        config.coordinator,
        config.processes,
        config.process,
        cluster_detection_method="deactivate",
        # JAX would otherwise listen on every interface.
        coordinator_bind_address=config.coordinator,
        initialization_timeout=_DAY,
        shutdown_timeout_seconds=_DAY,
    )
    try:
        result = _run(config)
    except Refused:
        jax.distributed.shutdown()
        raise
    jax.distributed.shutdown()
    return result


def _run(config: Config) -> Result:
    study, axes, given = read_sweep(config.file)
    flags = {field.name: getattr(config, field.name) for field in SweepSettings._fields}
    given |= {name: value for name, value in flags.items() if value is not None}
    return run_sweep(study, axes, SweepSettings(**given), save=True)
