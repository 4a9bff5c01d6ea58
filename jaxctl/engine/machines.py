"""Sharing one job among the processes of a `jax.distributed` cluster.

They meet only in the cluster's key-value store. Each claims the next free chunk when it is ready,
so unequal machines all stay busy, and none can time another out.
"""

import contextlib
import io
import itertools
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxctl.core.backend import shared_store
from jaxctl.core.errors import InputError
from jaxctl.engine.checkpoints import Arrays, Checkpoints, Store

_JOBS = itertools.count()
_POLL_MS = 1000


class Refused(InputError):
    """An error that every process has heard of, so that all can leave together."""


class SharedStore(Store):
    """Every process's checkpoints, which process 0 copies from and to its own store."""

    def __init__(self) -> None:
        self.processes, self._client = jax.process_count(), shared_store()
        self._root, self._saved = f"jaxctl/{next(_JOBS)}", set[str]()

    def exchange(self, topic: str, text: str) -> list[str]:
        """Every process's text, in their order. All of them must call this."""
        self._set(f"{topic}/{jax.process_index()}", text.encode())
        return [self._get(f"{topic}/{process}").decode() for process in range(self.processes)]

    @contextlib.contextmanager
    def relaying(self, local: Store) -> Iterator[None]:
        """Offer the checkpoints of `local` to all, and save what any process writes there."""
        offered = {
            name: arrays for name in local.names() if (arrays := local.read(name)) is not None
        }
        for name, arrays in offered.items():
            self._set(f"old/{name}", _packed(arrays))
        self._saved = set(self.exchange("offered", " ".join(offered))[0].split())
        stop = threading.Event()

        def copy_news() -> None:
            while not stop.wait(_POLL_MS / 1000):
                for key, name in sorted(self._client.key_value_dir_get(f"{self._root}/news/")):
                    self._client.key_value_delete(key)
                    content = self._get(f"new/{name}")
                    # A full disk costs the checkpoints, and shows when the result is saved.
                    with contextlib.suppress(OSError):
                        local.write(name, _unpacked(content))

        copier = threading.Thread(target=copy_news, daemon=True)
        if jax.process_index() == 0:
            copier.start()
        try:
            yield
            self.exchange("finished", "")
        finally:
            stop.set()
            if copier.is_alive():
                copier.join()
        if jax.process_index() == 0:
            for part in ("old", "new", "news", "claim"):
                self._client.key_value_delete(f"{self._root}/{part}/")

    def read(self, name: str) -> Arrays | None:
        return _unpacked(self._get(f"old/{name}")) if name in self._saved else None

    def write(self, name: str, arrays: Arrays | None) -> None:
        self._set(f"new/{name}", _packed(arrays or {}))
        self._client.key_value_set(f"{self._root}/news/{time.time_ns()}-{uuid.uuid4()}", name)

    def claim(self, name: str) -> bool:
        return self._client.key_value_increment(f"{self._root}/claim/{name}", 1) == 1

    def wait(self, name: str) -> Arrays:
        return _unpacked(self._get(f"new/{name}")) or {}

    def _set(self, key: str, content: bytes) -> None:
        self._client.key_value_set_bytes(f"{self._root}/{key}", content, allow_overwrite=True)

    def _get(self, key: str) -> bytes:
        """Waits for as long as it takes, in short turns so that a signal is heard."""
        while True:
            try:
                return self._client.blocking_key_value_get_bytes(f"{self._root}/{key}", _POLL_MS)
            except jax.errors.JaxRuntimeError as error:
                if "DEADLINE_EXCEEDED" not in str(error):
                    raise OSError(f"lost contact with process 0: {error}") from None


@contextlib.contextmanager
def sharing(
    identity: str, compute: Callable[[Checkpoints], Any]
) -> Iterator[Callable[[Checkpoints], Any]]:
    """`compute`, shared among the cluster's processes, which must all have this `identity`."""
    if jax.process_count() == 1:
        yield compute
        return
    store, identity, agreed = (
        SharedStore(),
        f"{identity}/{jax.default_backend()}/{jax.__version__}",
        False,
    )

    def shared(checkpoints: Checkpoints) -> Any:
        nonlocal agreed
        agreed, answers = True, store.exchange("identity", identity)
        if set(answers) != {identity}:
            different = "the processes were given different sweeps, back ends or JAX versions"
            raise Refused(next((text for text in answers if " " in text), different))
        with store.relaying(checkpoints.store):
            return compute(Checkpoints(store))

    try:
        yield shared
    except InputError as error:
        # The other processes wait to hear that the folder is claimed.
        if not agreed:
            store.exchange("identity", f"process {jax.process_index()}: {error}")
            raise Refused(str(error)) from error
        raise


def _packed(arrays: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def _unpacked(content: bytes) -> Arrays | None:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive) or None
