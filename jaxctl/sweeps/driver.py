"""Running one group of a sweep: chunks of rows, each in short slices that can be saved."""

import math
import time
from typing import Any, NamedTuple

import jax
import numpy as np
import tqdm

from jaxctl.engine.chunks import Autosave, Checkpoints, chunk_size, from_arrays, run_chunks
from jaxctl.engine.devices import replicate, split_rows
from jaxctl.engine.machines import Arrays
from jaxctl.engine.tiling import CPU_WIDTH
from jaxctl.struct import on_cpu
from jaxctl.sweeps.study import RECORDS, Study
from jaxctl.sweeps.trainers import TEST, VALIDATION, Trainer, trainer_for

_SLICE_SECONDS = 0.5
_CHUNK_BYTES = 2**26
_PROGRESS = "progress"


class _Progress(NamedTuple):
    """A chunk under way. A checkpoint is this."""

    chunk: np.ndarray
    """Its first row, and its size."""
    state: Any
    iteration: np.ndarray
    records: np.ndarray
    """How many are done."""
    curves: np.ndarray
    """Validation cost and steps, as [2, rows, RECORDS]."""
    kept_theta: Any
    seconds: np.ndarray
    """Training, and scoring."""


@jax.jit
def _begin(trainer: Trainer, *arguments: Any) -> Any:
    return trainer.begin(*arguments)


@jax.jit
def _advance(trainer: Trainer, *arguments: Any) -> Any:
    return trainer.advance(*arguments)


@jax.jit
def _score(trainer: Trainer, *arguments: Any) -> Any:
    return trainer.score(*arguments)


def loss(study: Study, cost: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The study's metric, turned so that lower is better. NaN ranks last."""
    sign = 1 if study.plant.done_is_goal else -1
    return np.where(np.isnan(cost), np.inf, cost if study.metric == "cost" else sign * steps)


def ranking(study: Study, cost: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Indices along the last axis, from best to worst. Ties go by steps, then to the later."""
    later = np.broadcast_to(-np.arange(cost.shape[-1]), cost.shape)
    return np.lexsort(
        (later, loss(study.replace(metric="steps"), cost, steps), loss(study, cost, steps))
    )


class GroupRun:
    """Making one traces the group's programs, so a mistake in them shows before any work.

    Rows go restart by restart: the lanes of a tile then share their starts, and finish together.
    """

    def __init__(
        self, study: Study, axes: dict[str, list[float]], restarts: int, seed: int, dtype: np.dtype
    ) -> None:
        self.study, self._axes, self._dtype = study, axes, dtype
        self._shape = (restarts, *map(len, axes.values()))
        self.rows, self._seed = math.prod(self._shape), np.uint32(seed)
        self.trainer = trainer_for(study, dtype)
        self._resumed, self._slice = 0, 1
        one = _begin.eval_shape(self.trainer, self._seed, *self._chunk_rows(0, 1))
        self.row_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(one))
        share = math.ceil(self.rows / jax.process_count())
        most = min(2**13 if on_cpu() else 2**17, _CHUNK_BYTES / self.row_bytes)
        self._size = chunk_size(share, most, CPU_WIDTH * jax.local_device_count())
        rows, zero = self._chunk_rows(0, self._size), np.int32(0)
        begin = _begin.trace(self.trainer, self._seed, *rows)
        advance = _advance.trace(self.trainer, begin.out_info, zero, zero)
        self.theta_shapes = advance.out_info[1].theta
        _score.trace(self.trainer, self._seed, self.theta_shapes, rows[1], zero)

    def _chunk_rows(self, first: int, size: int) -> tuple[np.ndarray, Arrays]:
        rows = np.minimum(np.arange(first, first + size), self.rows - 1)
        numbers, *places = np.unravel_index(rows, self._shape)
        axes = zip(self._axes.items(), places, strict=True)
        settings = {name: np.asarray(values, self._dtype)[place] for (name, values), place in axes}
        return numbers.astype(np.uint32), settings

    def run(self, checkpoints: Checkpoints, bar: tqdm.tqdm) -> tuple[Arrays, np.ndarray, int]:
        """Arrays [axes..., restart, ...]; seconds compiling, training and scoring; rows resumed."""
        self._autosave = Autosave(checkpoints, _PROGRESS)
        saved = checkpoints.read(_PROGRESS)
        chunks, resumed = run_chunks(
            lambda first: self._run_chunk(first, saved, bar),
            self.rows,
            self._size,
            checkpoints,
            bar,
        )
        seconds = sum(chunk.pop("seconds") for chunk in chunks)
        arrays = {}
        for name in list(chunks[0]):
            rows = np.concatenate([chunk.pop(name) for chunk in chunks])[: self.rows]
            arrays[name] = np.moveaxis(
                rows.reshape(*self._shape, *rows.shape[1:]), 0, len(self._axes)
            )
        return arrays, np.asarray(seconds), resumed + self._resumed

    def _run_chunk(self, first: int, saved: Arrays | None, bar: tqdm.tqdm) -> Arrays:
        numbers, settings = self._chunk_rows(first, self._size)
        trainer, marks, count = (
            replicate(self.trainer),
            self.study.marks,
            min(self._size, self.rows - first),
        )

        def advance(state: Any, first: Any, last: Any) -> Any:
            state, reading = _advance(trainer, split_rows(state), np.int32(first), np.int32(last))
            return state, jax.device_get(reading)

        def score(theta: Any, purpose: int) -> np.ndarray:
            return np.array(_score(trainer, self._seed, theta, settings, np.int32(purpose)))

        # The first calls do no work, so their time is that of compiling.
        began = time.perf_counter()
        state, reading = advance(_begin(trainer, self._seed, numbers, settings), 0, 0)
        _score.lower(trainer, self._seed, reading.theta, settings, np.int32(0)).compile()
        compile_s = time.perf_counter() - began
        now = _Progress(
            np.array([first, self._size]),
            state,
            iteration=np.array(0),
            records=np.array(0),
            curves=np.full((2, self._size, RECORDS), np.nan, self._dtype),
            kept_theta=jax.tree.map(np.array, reading.theta),
            seconds=np.zeros(2),
        )
        if saved and np.array_equal(saved[".chunk"], now.chunk):
            now, self._resumed = from_arrays(now, saved), self._resumed + count
            state, reading = advance(now.state, now.iteration, now.iteration)
        shown = bar.n
        while now.records < RECORDS:
            began, training = time.perf_counter(), now.iteration < marks[now.records]
            if training:
                last = min(now.iteration + self._slice, marks[now.records])
                state, reading = advance(state, now.iteration, last)
                self._pace(last - now.iteration, time.perf_counter() - began)
                now = now._replace(state=state, iteration=np.array(last))
                bar.update(shown + count * last / marks[-1] - bar.n)
            else:
                now.curves[:, :, now.records] = score(reading.theta, VALIDATION)
                newest = ranking(self.study, *now.curves)[:, 0] == now.records
                for kept, theta in zip(
                    *map(jax.tree.leaves, (now.kept_theta, reading.theta)), strict=True
                ):
                    kept[newest] = theta[newest]
                now = now._replace(records=np.array(now.records + 1))
            now.seconds[0 if training else 1] += time.perf_counter() - began
            self._autosave(now)
        began = time.perf_counter()
        tested = score(now.kept_theta, TEST)
        now.seconds[1] += time.perf_counter() - began
        return self._results(now, reading, tested) | {"seconds": np.append(compile_s, now.seconds)}

    def _pace(self, iterations: int, seconds: float) -> None:
        """Slices are sized by time, for the bar and for Ctrl-C. Their size changes no result."""
        self._slice = max(1, min(16 * self._slice, int(iterations * _SLICE_SECONDS / seconds)))

    def _results(self, now: _Progress, reading: Any, tested: np.ndarray) -> Arrays:
        kept = ranking(self.study, *now.curves)[:, 0]
        # A restart that went wrong counts as such, even if it kept a sound policy before that.
        unsound = reading.diverged | np.isnan(now.curves[0, :, -1])
        diverged = unsound | np.isnan(tested[0])
        validated = now.curves[:, np.arange(self._size), kept]
        arrays = {}
        for place, kind in enumerate(("cost", "steps")):
            arrays[f"test_{kind}"] = np.where(diverged, np.nan, tested[place])
            arrays[f"validation_{kind}"] = np.where(unsound, np.nan, validated[place])
            arrays[f"curve_{kind}"] = now.curves[place]
        arrays |= {
            "kept_iteration": self.study.marks[kept],
            "live_steps": reading.live_steps.to_numpy(),
            "diverged": diverged,
        }
        leaves = jax.tree.leaves(now.kept_theta)
        return arrays | {f"theta{place}": leaf for place, leaf in enumerate(leaves)}
