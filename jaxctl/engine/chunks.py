"""Long jobs in chunks, with a progress bar and a checkpoint after each."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import jax
import numpy as np
import tqdm

from jaxctl.engine.tiling import round_up

Arrays = dict[str, np.ndarray]


class Checkpoints(Protocol):
    def read(self, name: str) -> Arrays | None: ...

    def write(self, name: str, arrays: Arrays) -> None: ...


class Stopwatch:
    """Adds up the time spent inside its `with` blocks."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __enter__(self) -> None:
        self.seconds -= time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter()


def progress_bar(total: int, unit: str, steps: Iterable[Any] | None = None) -> tqdm.tqdm:
    """On standard error, and only once a job has lasted a second."""
    return tqdm.tqdm(steps, total=total, unit=f" {unit}", delay=1, mininterval=0.5, leave=False)


def chunk_size(total: int, affordable: float, multiple: int) -> int:
    """All of `total` if it is affordable; else equal chunks that waste little on padding."""
    chunks = math.ceil(total / max(affordable, multiple))
    return total if chunks == 1 else round_up(math.ceil(total / chunks), multiple)


def run_chunks(
    compute: Callable[[int], Arrays], total: int, size: int, checkpoints: Checkpoints
) -> tuple[list[Arrays], int]:
    """`compute(first)` for each chunk of restarts, and how many restarts came from checkpoints."""
    chunks, resumed = [], 0
    with progress_bar(total, "restarts") as bar:
        for first in range(0, total, size):
            name, count = f"restarts-{first}-{size}", min(size, total - first)
            arrays = checkpoints.read(name)
            if arrays is None:
                arrays = jax.device_get(compute(first))
                if size < total:
                    checkpoints.write(name, arrays)
            else:
                resumed += count
            chunks.append(arrays)
            bar.update(count)
    return chunks, resumed
