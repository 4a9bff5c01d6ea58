"""Advancing one trainer's rows on the devices, in slices of about half a second.

The rows' states live on the host between slices. So they can be saved at any time, and dealt to the
devices in any order, and no device ever has to wait for another inside a computation.
"""

import functools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxctl.core.backend import on_cpu
from jaxctl.core.randomness import is_key
from jaxctl.core.ranges import MAX_ITERATIONS
from jaxctl.core.resources import require_memory
from jaxctl.core.trees import count_bytes, round_up, select, take
from jaxctl.engine.devices import by_rows, map_blocks, replicate
from jaxctl.engine.trainer import Reading, Rows, Trainer, resized, state_of_one

_COMPILERS = ThreadPoolExecutor(2)
_SLICE_SECONDS = 0.5
_BATCH_BYTES = 2**24
# Where finished rows are dropped, this many iterations may pass before the rest are regrouped.
_REGROUP_EVERY = 2**17


class Jobs(NamedTuple):
    """NumPy arrays with one entry for each row, which are changed in place."""

    rows: Rows
    state: Any
    reading: Reading
    pending: np.ndarray
    """Whether the row has work to do."""
    fresh: np.ndarray
    """Whether that work begins with the trainer's `begin`."""
    position: np.ndarray
    """Iterations taken."""
    goal: np.ndarray
    """The position at which the work ends."""

    def run_to(self, at: np.ndarray, goal: Any, afresh: bool = False) -> None:
        self.pending[at], self.goal[at] = True, goal
        if afresh:
            self.fresh[at], self.position[at], self.reading.iteration[at] = True, 0, 0


def store(tree: Any, at: np.ndarray, values: Any, source: Any = slice(None)) -> None:
    """`tree[at] = values[source]`, in every leaf."""
    for leaf, new in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        leaf[at] = np.asarray(new)[source]


def _as_numbers(tree: Any) -> Any:
    """A learner may keep a key in its state, and NumPy cannot."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _slice(trainer: Trainer, batch: Any, block: int, devices: int) -> tuple[Any, Reading]:
    def advance(trainer: Trainer, batch: Any) -> tuple[Any, Reading]:
        rows, state, fresh, iterations = batch
        first = trainer.begin(rows)
        state = jax.tree.map(
            lambda like, data: (
                jax.random.wrap_key_data(data, impl=jax.random.key_impl(like))
                if is_key(like)
                else data
            ),
            first,
            jax.vmap(select)(fresh, _as_numbers(first), state),
        )
        state = trainer.advance(rows, state, iterations)
        return _as_numbers(state), trainer.read(rows, state)

    return map_blocks(advance, trainer, batch, block, devices=devices)


class Worker:
    """Making one traces the trainer, so that a mistake in it shows before any work."""

    def __init__(self, trainer: Trainer, rows: Rows, most_rows: int, drop_finished: bool) -> None:
        """It will be given up to `most_rows` rows like `rows` at a time."""
        self._drop_finished, self.block = drop_finished, trainer.rows_per_block(rows)
        state = jax.eval_shape(_as_numbers, state_of_one(trainer, rows))
        self.row_bytes = count_bytes((resized(rows, 1), state))
        blocks = math.ceil(most_rows / self.block)
        self._devices = min(jax.local_device_count(), blocks)
        self.wave = self.block * self._devices
        """The rows that give each device one block."""
        waves = min(math.ceil(blocks / self._devices), _BATCH_BYTES // (self.wave * self.row_bytes))
        self._batch = self.wave * (1 if drop_finished else max(1, waves))
        one = resized(rows, 1), state, np.zeros(1, bool), np.zeros(1, np.uint32)
        batch = resized(one, self._batch, by_rows(self._devices))
        self._trainer = replicate(trainer, self._devices)
        self.traced = _slice.trace(self._trainer, batch, self.block, self._devices)
        self.shapes = self.traced.out_info
        self._budget, self._fastest = self.wave, math.inf
        self.program: Any = None
        self._compiling: Any = None

    def start_compiling(self) -> None:
        """XLA compiles on one core, so it gets a thread and the caller can go on."""

        def compile(lowered: Any, wide: bool) -> Any:
            # The precision is a setting of each thread.
            with jax.enable_x64(wide):
                return lowered.compile()

        if self._compiling is None:
            self._compiling = _COMPILERS.submit(compile, self.traced.lower(), jax.enable_x64.value)

    def finish_compiling(self) -> None:
        if self.program is None:
            needed = program_bytes(program := self._compiling.result()) * (
                self._devices if on_cpu() else 1
            )
            require_memory(needed, f"{self._batch:,} restarts at a time", on_device=True)
            self.program = program

    def new_jobs(self, rows: Rows) -> Jobs:
        count = len(rows.numbers)
        state, reading = jax.tree.map(
            lambda like: np.zeros(like.shape, like.dtype), resized(self.shapes, count)
        )
        flags, counts = (np.zeros((2, count), kind) for kind in (bool, np.int64))
        return Jobs(rows, state, reading, flags[0], flags[1], counts[0], counts[1])

    def advance(self, jobs: Jobs, at: np.ndarray) -> np.ndarray:
        """Work for one slice on the rows `at`, or the first of them. Gives those that are done."""
        began, longest = time.perf_counter(), max(1, (jobs.goal[at] - jobs.position[at]).max())
        together = min(len(at), self.wave) if self._drop_finished else len(at)
        most = _REGROUP_EVERY if self._drop_finished else MAX_ITERATIONS
        iterations = max(1, min(self._budget // together, longest, most))
        at = at[: round_up(max(1, self._budget // iterations), self.wave)]
        before, under_way = jobs.reading.iteration[at], []
        for first in range(0, len(at), self._batch):
            under_way.append(self._launch(jobs, at[first : first + self._batch], iterations))
            # The devices work on one batch while the host stores the one before.
            if len(under_way) > 1:
                store((jobs.state, jobs.reading), *under_way.pop(0))
        store((jobs.state, jobs.reading), *under_way.pop())
        taken = jobs.reading.iteration[at] - before
        jobs.position[at] += taken
        jobs.fresh[at] = False
        jobs.pending[at] = (jobs.position[at] < jobs.goal[at]) & ~jobs.reading.stopped[at]
        self._pace(len(at) * int(taken.max()), time.perf_counter() - began)
        return at[~jobs.pending[at]]

    def _launch(
        self, jobs: Jobs, at: np.ndarray, iterations: int
    ) -> tuple[np.ndarray, Any, np.ndarray]:
        # Neighbouring blocks take similar times, so each device gets every nth one.
        places = (
            np.arange(self._batch).reshape(-1, self._devices, self.block).swapaxes(0, 1).ravel()
        )
        dealt = at[np.minimum(places, len(at) - 1)]
        wanted = np.clip(jobs.goal[dealt] - jobs.position[dealt], 0, iterations) * (
            places < len(at)
        )
        batch = *take((jobs.rows, jobs.state, jobs.fresh), dealt), wanted.astype(np.uint32)
        return at, self.program(self._trainer, batch), np.argsort(places)[: len(at)]

    def _pace(self, work: int, seconds: float) -> None:
        """Size the next slice, in rows x iterations. Its size changes no result."""
        # A slice must outlast its fixed cost, which the fastest one so far stands for.
        self._fastest = min(self._fastest, seconds)
        target = _SLICE_SECONDS + self._fastest + min(2 * self._fastest, 3)
        growth = 64 if seconds < 0.05 + 1.2 * self._fastest else 4
        if work:
            self._budget = max(1, int(min(growth * self._budget, work * target / seconds)))


def program_bytes(program: Any) -> int:
    """XLA's account of a compiled program's arguments, results and scratch, on one device."""
    memory = program.memory_analysis()
    return sum(
        getattr(memory, f"{part}_size_in_bytes", 0) for part in ("argument", "output", "temp")
    )
