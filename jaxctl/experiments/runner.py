"""What every experiment does around its own work: claim a folder, compute, save and draw."""

import dataclasses
import hashlib
import json
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import psutil

from jaxctl.engine.chunks import Arrays, Checkpoints
from jaxctl.errors import InputError
from jaxctl.experiments.config import Config
from jaxctl.results import folder, plots
from jaxctl.results.result import (
    FORMAT_VERSION,
    Result,
    read_arrays,
    to_json,
    write_arrays,
    write_whole,
)
from jaxctl.version import __version__

_CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclasses.dataclass(frozen=True)
class FolderCheckpoints(Checkpoints):
    folder: Path
    prefix: str = ""

    def part(self, name: str) -> "FolderCheckpoints":
        return FolderCheckpoints(self.folder, f"{self.prefix}{name}-")

    def _path(self, name: str) -> Path:
        # Another back end or JAX rounds differently, so its chunks are not mixed in.
        return self.folder / f"{self.prefix}{name}-{jax.default_backend()}-{jax.__version__}.npz"

    def read(self, name: str) -> Arrays | None:
        return read_arrays(self._path(name)) if self._path(name).exists() else None

    def write(self, name: str, arrays: Callable[[], Arrays]) -> None:
        with write_whole(self._path(name)) as file:
            write_arrays(file, arrays())


def run_experiment(
    command: str,
    config: Config,
    compute: Callable[[Checkpoints], Result],
    figures: Sequence[str],
    inputs: Sequence[np.ndarray] = (),
    exports: Sequence[str] = (),
) -> Result:
    """Run `compute` for `config`, and save it.

    `inputs` is whatever was read from files. `exports` are further files: NAME.npy for one of the
    arrays, or a .csv for a sweep's table.
    """
    identity = identity_of(command, config, inputs)
    out = folder_of(command, config, inputs)
    with folder.claim(out, identity, config.overwrite, [*figures, *exports]) as checkpoints:
        config = dataclasses.replace(config, out=out)
        result = run_unsaved(command, config, compute, inputs, FolderCheckpoints(checkpoints))
        result.summary.update(figures=list(figures), exports=list(exports))
        folder.commit(result, out)
        for path in map(out.joinpath, exports):
            if path.suffix == ".csv":
                result.to_csv(path)
            else:
                with write_whole(path) as file:
                    np.save(file, result.arrays[path.stem])
        if config.plots:
            plots.draw(result, out)
    return result


def run_unsaved(
    command: str,
    config: Config,
    compute: Callable[[Checkpoints], Result],
    inputs: Sequence[np.ndarray] = (),
    checkpoints: Checkpoints = Checkpoints(),
) -> Result:
    with jax.enable_x64(config.dtype == "float64"):
        found, arrays = compute(checkpoints)
    summary = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "identity": identity_of(command, config, inputs),
        "config": dataclasses.asdict(config),
        "environment": environment(config.dtype),
    }
    return Result(to_json(summary | found), arrays)


def folder_of(command: str, config: Config, inputs: Sequence[np.ndarray] = ()) -> Path:
    default = f"{command}-{identity_of(command, config, inputs)[:8]}"
    return config.out or Path("results", "runs", default)


def identity_of(command: str, config: Config, inputs: Sequence[np.ndarray]) -> str:
    described = [command, __version__, config.settings(), [array.shape for array in inputs]]
    digest = hashlib.sha256(json.dumps(to_json(described), sort_keys=True).encode())
    for array in inputs:
        digest.update(array.tobytes())
    return digest.hexdigest()[:24]


def environment(dtype: str) -> dict[str, Any]:
    return {
        "jaxctl": __version__,
        "python": platform.python_version(),
        "jax": jax.__version__,
        "optax": optax.__version__,
        "numpy": np.__version__,
        "device": jax.devices()[0].device_kind,
        "device_count": jax.device_count(),
        "dtype": dtype,
    }


def require_memory(needed: float, cause: str) -> None:
    """Refuse a job whose `needed` bytes exceed what this machine or container has."""
    available = psutil.virtual_memory().available
    if (
        _CGROUP_MEMORY_LIMIT.exists()
        and (limit := _CGROUP_MEMORY_LIMIT.read_text().strip()).isdigit()
    ):
        available = min(available, int(limit))
    if needed > available:
        raise InputError(
            f"{cause} would need about {needed / 2**30:,.1f} GiB of memory, "
            f"and {available / 2**30:.1f} GiB is available"
        )
