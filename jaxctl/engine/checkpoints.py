"""Saving a job's progress often enough that a kill loses only seconds."""

import copy
import time
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")
Arrays = dict[str, np.ndarray]
# Saving takes a fiftieth of the time, within these limits on the seconds between two saves.
_LEAST_SECONDS, _MOST_SECONDS, _WORK_PER_SAVE = 1, 6, 50


class Store:
    """Where checkpoints lie. This base keeps none, and shares its job with no other process."""

    processes = 1

    def names(self) -> list[str]:
        return []

    def read(self, name: str) -> Arrays | None:
        """What an earlier run saved, or None if that is missing or damaged."""
        return None

    def write(self, name: str, arrays: Arrays | None) -> None:
        """None removes the checkpoint."""

    def claim(self, name: str) -> bool:
        """Whether this process is the one to compute `name`."""
        return True

    def wait(self, name: str) -> Arrays:
        """What another process has claimed, once that has written it."""
        raise NotImplementedError


class Checkpoints:
    """Named pytrees of arrays that outlive a run. They reach the `store` about once a second."""

    def __init__(self, store: Store = Store()) -> None:
        self.store, self.label, self.began = store, "", time.monotonic()
        self._prefix = ""
        # All parts of a run share these two.
        self._unsaved: dict[str, Any] = {}
        self._due = [self.began + _LEAST_SECONDS]

    def part(self, name: str, label: str | None = None) -> "Checkpoints":
        """The checkpoints of one stage of the run, which the progress bar calls `label`."""
        part = copy.copy(self)
        part._prefix, part.label = f"{self._prefix}{name}-", self.label if label is None else label
        return part

    def read(self, name: str, like: T) -> T | None:
        """The saved pytree, if it has the structure, the dtypes and the row shapes of `like`."""
        return _restored(self.store.read(self._prefix + name), like)

    def read_into(self, name: str, tree: Any) -> bool:
        """Copy the saved pytree into `tree`, if there is one."""
        if (saved := self.read(name, tree)) is not None:
            jax.tree.map(np.copyto, tree, saved)
        return saved is not None

    def save(self, name: str, tree: Any, now: bool = False) -> None:
        self._unsaved[self._prefix + name] = tree
        if (began := time.monotonic()) > self._due[0] or now:
            for key in list(self._unsaved):
                tree = self._unsaved.pop(key)
                self.store.write(key, None if tree is None else _named(tree))
            spent = time.monotonic() - began
            self._due[0] = (
                began + spent + np.clip(_WORK_PER_SAVE * spent, _LEAST_SECONDS, _MOST_SECONDS)
            )

    def finish(self, name: str, tree: Any) -> None:
        """Save a result in place of the progress towards it."""
        self._unsaved.pop(f"{self._prefix}{name}-progress", None)
        self._unsaved[self._prefix + name] = tree
        self.save(f"{name}-progress", None, now=self.store.processes > 1)

    def claim(self, name: str) -> bool:
        return self.store.claim(self._prefix + name)

    def wait(self, name: str, like: Any) -> Any:
        return _restored(self.store.wait(self._prefix + name), like)


def _named(tree: Any) -> Arrays:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path): np.asarray(leaf) for path, leaf in leaves}


def _restored(arrays: Arrays | None, like: T) -> T | None:
    def layout(named: Arrays) -> dict[str, Any]:
        return {key: (array.dtype.kind, array.shape[1:]) for key, array in named.items()}

    if arrays is None or layout(arrays) != layout(_named(like)):
        return None
    return jax.tree.map_with_path(lambda path, _: arrays[jax.tree_util.keystr(path)], like)
