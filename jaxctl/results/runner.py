"""What every experiment does around its own work: claim a folder, compute, save and draw."""

import hashlib
import json
import platform
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jaxctl.core.struct import Struct, field_values
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.results import folder, plots
from jaxctl.results.config import Config
from jaxctl.results.labelled import write_table
from jaxctl.results.loading import has_policy
from jaxctl.results.result import (
    FORMAT_VERSION,
    Result,
    to_json,
)
from jaxctl.version import __version__


def run_experiment(
    command: str,
    config: Config,
    compute: Callable[[Checkpoints], Result],
    figures: Sequence[str],
    inputs: Sequence[np.ndarray] = (),
    exports: Sequence[str] = (),
    made_of: Callable[[Result], Any] = lambda _: (),
) -> Result:
    """Run `compute` for `config`, and save it.

    `inputs` is whatever was read from files. `exports` are further files: NAME.npy for one of the
    arrays, or a .csv for a sweep's table. `made_of(result)` holds, at any depth, the plant, policy
    and learner behind the best policy. Drawing it at work needs those of the user's own classes.
    """
    figures = [*figures, *[plots.EPISODES] * has_policy(command)]
    identity = identity_of(command, config, inputs)
    out = folder_of(command, config, inputs)
    files = [*(figures if config.plots else ()), *exports]
    with folder.claim(out, identity, config.overwrite, files) as unfinished:
        checkpoints = Checkpoints(folder.FolderStore(unfinished))
        result = run_unsaved(command, config.replace(out=out), compute, inputs, checkpoints)
        result.summary.update(figures=list(figures), exports=list(exports))
        folder.commit(result, out)
        for name in exports:
            with folder.write_run_file(out, name) as file:
                if name.endswith(".csv"):
                    write_table(file, result.labels, result.arrays)
                else:
                    np.save(file, result.arrays[Path(name).stem])
        if config.plots:
            plots.draw(result, out, _structs_in(made_of(result)))
    return result


def _structs_in(tree: Any) -> list[Struct]:
    leaves = jax.tree.leaves(tree, lambda node: isinstance(node, Struct))
    outer = [leaf for leaf in leaves if isinstance(leaf, Struct)]
    return outer + [inner for each in outer for inner in _structs_in(field_values(each))]


def run_unsaved(
    command: str,
    config: Config,
    compute: Callable[[Checkpoints], Result],
    inputs: Sequence[np.ndarray] = (),
    checkpoints: Checkpoints | None = None,
) -> Result:
    with jax.enable_x64(config.dtype == "float64"):
        found, arrays = compute(checkpoints or Checkpoints())
    summary = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "identity": identity_of(command, config, inputs),
        "config": field_values(config),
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
