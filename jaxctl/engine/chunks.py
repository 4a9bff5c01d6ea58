"""Long jobs in chunks, with a progress bar and a checkpoint after each."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import numpy as np
import tqdm

from jaxctl.engine.machines import Arrays, pool
from jaxctl.engine.randomness import to_key
from jaxctl.engine.tiling import round_up

T = TypeVar("T")
_SAVE_SECONDS, _WORK_PER_SAVE = 1, 50
_BAR = "{percentage:3.0f}% of {total:,}{unit} |{bar}| {elapsed} gone, {remaining} left"


class Checkpoints:
    """Named arrays that outlive a run. This base keeps none."""

    def part(self, name: str) -> "Checkpoints":
        """The checkpoints of one stage of a run."""
        return self

    def read(self, name: str) -> Arrays | None:
        return None

    def write(self, name: str, arrays: Callable[[], Arrays]) -> None:
        """`arrays` is called only if they will be kept."""


class Autosave:
    """Rewrites one checkpoint now and then, so that saving takes a fiftieth of the time."""

    def __init__(self, checkpoints: Checkpoints, name: str) -> None:
        self._checkpoints, self._name = checkpoints, name
        self._due = time.monotonic() + _SAVE_SECONDS

    def __call__(self, tree: Any) -> None:
        if (now := time.monotonic()) > self._due:
            self._checkpoints.write(self._name, lambda: to_arrays(tree))
            self._due = now + max(_SAVE_SECONDS, _WORK_PER_SAVE * (time.monotonic() - now))


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def to_arrays(tree: Any) -> Arrays:
    """A pytree's leaves, named by their paths."""
    return {
        jax.tree_util.keystr(path): np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def from_arrays(like: T, arrays: Arrays) -> T:
    """The inverse of `to_arrays`."""

    def restore(path: Any, leaf: Any) -> Any:
        array = arrays[jax.tree_util.keystr(path)]
        return to_key(array) if _is_key(leaf) else array

    return jax.tree.map_with_path(restore, like)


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
    shown: Any = {"unit": f" {unit}", "bar_format": _BAR, "leave": False, "miniters": 0}
    return tqdm.tqdm(steps, total=total, delay=1, mininterval=0.5, **shown)


def chunk_size(total: int, affordable: float, multiple: int) -> int:
    """All of `total` if it is affordable; else equal chunks that waste little on padding."""
    chunks = math.ceil(total / max(affordable, multiple))
    return total if chunks == 1 else round_up(math.ceil(total / chunks), multiple)


def run_chunks(
    compute: Callable[[int], Arrays],
    total: int,
    size: int,
    checkpoints: Checkpoints,
    bar: tqdm.tqdm | None = None,
) -> tuple[list[Arrays], int]:
    """`compute(first)` for each chunk of restarts, and how many restarts came from checkpoints.

    Under `jax.distributed` the processes take turns, and each gets every chunk. A `bar` stands for
    a larger job, of which this is a part.
    """
    chunks, resumed, hand = [], 0, size * jax.process_count()
    with progress_bar(total, "restarts") if bar is None else contextlib.nullcontext(bar) as shown:
        before = shown.n
        for start in range(0, total, hand):
            end = min(start + hand, total)
            firsts = {f"restarts-{first}-{size}": first for first in range(start, end, size)}
            saved = pool({name: found for name in firsts if (found := checkpoints.read(name))})
            own = set(list(firsts)[jax.process_index() :][:1]) - saved.keys()
            new = pool({name: jax.device_get(compute(firsts[name])) for name in own})
            for name, arrays in new.items():
                if size < total or bar is not None:
                    checkpoints.write(name, arrays.copy)
            resumed += sum(min(size, total - firsts[name]) for name in saved)
            chunks += [(saved | new)[name] for name in firsts]
            shown.update(before + end - shown.n)
    return chunks, resumed


def joined(chunks: list[Arrays]) -> Arrays:
    """Each array's rows from all the chunks that have it."""
    return {
        name: np.concatenate([chunk[name] for chunk in chunks if name in chunk])
        for name in chunks[0]
    }
