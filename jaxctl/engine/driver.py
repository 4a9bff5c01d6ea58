"""The one loop that runs every long job: train, validate, keep the best, test, save and resume."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxctl.core.backend import on_cpu
from jaxctl.core.resources import require_memory
from jaxctl.core.trees import count_bytes, round_up, take
from jaxctl.engine.checkpoints import Checkpoints
from jaxctl.engine.episodes import THETA
from jaxctl.engine.progress import Bar
from jaxctl.engine.tiling import CPU_WIDTH
from jaxctl.engine.trainer import Rows, Trainer, resized, state_of_one
from jaxctl.engine.workers import Jobs, Worker, store

_CHUNK_BYTES = 2**25
_CHUNK_ROWS = 2**13


class Chunk(NamedTuple):
    """Rows under way, as NumPy arrays that are changed in place. This is what a checkpoint has."""

    training: Jobs
    scoring: Any
    """The jobs of the schedule's scorer, whose thetas are those of `training.reading`."""
    best_theta: Any
    testing: np.ndarray
    record: Any
    """Whatever the schedule keeps."""
    seconds: np.ndarray
    """Training, and scoring."""

    def keep(self, at: np.ndarray) -> None:
        """Make these rows' current policies their best."""
        store(self.best_theta, at, self.training.reading.value, at)

    def test(self, at: np.ndarray, iterations: int) -> None:
        """Score these rows' best policies, and end there."""
        store(self.training.reading.value, at, self.best_theta, at)
        self.testing[at] = True
        self.scoring.run_to(at, iterations, afresh=True)


class Schedule:
    """When each row trains and when it is scored. This one trains for `iterations`, and no more."""

    scorer: Trainer | None = None
    predictable = True
    """Whether the progress so far says how long the rest will take."""

    def __init__(self, iterations: int) -> None:
        self.iterations = iterations

    def new_record(self, count: int) -> Any:
        return ()

    def scorer_rows(self, rows: Rows) -> Rows:
        """The scorer's rows for these, whose overrides and thetas are named as in a loop."""
        return Rows.of(rows.numbers, 0, rows.overrides)

    def start(self, chunk: Chunk, at: np.ndarray) -> None:
        """Give new rows their first work."""
        chunk.training.run_to(at, self.iterations)

    def trained(self, chunk: Chunk, at: np.ndarray) -> None:
        """Give the next work, if any, to rows that have trained as far as they were told to."""

    def validated(self, chunk: Chunk, at: np.ndarray) -> None:
        """The same, for rows that have been scored."""

    def progress(self, chunk: Chunk) -> float:
        """How many rows' worth of work is done."""
        return np.minimum(chunk.training.position / max(self.iterations, 1), 1).sum()


class Outcome(NamedTuple):
    results: Any
    """What `collect` gave, joined over all chunks."""
    seconds: np.ndarray
    """Compiling, training and scoring."""
    resumed: int
    """Rows that did not begin afresh."""


def accounts(outcomes: Sequence[Outcome], live_steps: Any) -> dict[str, Any]:
    """What a summary says of the work that a run took."""
    timing = dict(
        zip(
            ("compile_s", "run_s", "evaluate_s"),
            np.sum([o.seconds for o in outcomes], 0),
            strict=True,
        )
    )
    resumed = sum(outcome.resumed for outcome in outcomes)
    return {"timing": timing, "steps": {"live": live_steps}, "resumed_restarts": resumed}


class Driver:
    """Runs a `trainer` on `rows` by a `schedule`, or for that many iterations, on every device.

    With `drop_finished`, rows are dealt in small batches of those that still have work, which pays
    where they finish at very different times. The rows are cut into chunks of at most `chunk_rows`,
    enough for `processes` to share. Making a driver traces the job, and refuses one that cannot
    fit.

    >>> bowl = jaxctl.function_cost(lambda theta: ((theta - 1) ** 2).sum(), np.zeros(2))
    >>> trainer = jaxctl.SearchTrainer.of(bowl, "qsgd", iterations=200)
    >>> driver = jaxctl.Driver(trainer, jaxctl.Rows.of(np.arange(3)), 200)
    >>> driver.run(lambda chunk: chunk.training.reading.value).results.round().tolist()
    [[1.0, 1.0], [1.0, 1.0], [1.0, 1.0]]
    """

    def __init__(
        self,
        trainer: Trainer,
        rows: Rows,
        schedule: Schedule | int,
        drop_finished: bool = False,
        processes: int = 1,
        chunk_rows: int = _CHUNK_ROWS,
    ) -> None:
        began, self.rows = time.perf_counter(), rows
        self._trainer, self._drop_finished = trainer, drop_finished
        self._schedule = schedule if isinstance(schedule, Schedule) else Schedule(schedule)
        # The chunks depend on the job alone, so that any machine can take any of them.
        count, scale = len(rows.numbers), 1 if on_cpu() else 16
        # A chunk is held several times over, so it is a small part of a large job.
        row_bytes = count_bytes(state_of_one(trainer, rows))
        affordable = (
            min(max(scale * _CHUNK_BYTES, count * row_bytes // 16), 32 * _CHUNK_BYTES) // row_bytes
        )
        share = count if processes == 1 else math.ceil(count / (4 * processes))
        most = max(1, min(scale * chunk_rows, affordable, share))
        even = math.ceil(count / math.ceil(count / most))
        self._size = min(count, round_up(even, CPU_WIDTH if most >= CPU_WIDTH else 1))
        self.workers = [Worker(trainer, rows, self._size, drop_finished)]
        self.theta_shapes = resized(self.workers[0].shapes[1].value, 1)
        if (scorer := self._schedule.scorer) is not None:
            one = self._scorer_rows(take(rows, slice(1)), self.theta_shapes)
            self.workers.append(Worker(scorer, resized(one, count), self._size, drop_finished))
        needed = 3 * self._size * sum(worker.row_bytes for worker in self.workers)
        require_memory(needed + 2 * count * count_bytes(self.theta_shapes), f"{count:,} restarts")
        self._compile_s = time.perf_counter() - began

    def run(
        self,
        collect: Callable[[Chunk], Any],
        checkpoints: Checkpoints | None = None,
        state: Any = None,
    ) -> Outcome:
        """Do the job, or the rest of it. `collect` takes any pytree of rows from a finished chunk.

        `state` is the trainer's state to go on from, if the rows are not to begin afresh.
        """
        checkpoints, count = checkpoints or Checkpoints(), len(self.rows.numbers)
        like: Any = collect(self._new_chunk(slice(1), state)), np.zeros(2), np.zeros((), int)
        parts = {}
        with Bar(count, checkpoints.label, checkpoints.began, self._schedule.predictable) as bar:
            for first in range(0, count, self._size):
                span = slice(first, min(first + self._size, count))
                name = f"rows-{span.start}-{span.stop}"
                if (part := checkpoints.read(name, like)) is not None:
                    part = *part[:2], span.stop - first
                elif checkpoints.claim(name):
                    chunk, was_saved = self._run_chunk(span, state, checkpoints.part(name), bar)
                    part = collect(chunk), chunk.seconds, np.array(was_saved * len(chunk.testing))
                    checkpoints.finish(name, part)
                parts[name] = part
                bar.show(span.stop, worked=False)
            found = [part or checkpoints.wait(name, like) for name, part in parts.items()]
        results, seconds, resumed = zip(*found, strict=True)
        joined = (
            results[0]
            if len(results) == 1
            else jax.tree.map(lambda *a: np.concatenate(a), *results)
        )
        return Outcome(joined, np.append(self._compile_s, sum(seconds)), int(sum(resumed)))

    def compile(self, wait: bool = True) -> None:
        """`run` does this if it has work to do. Without `wait`, it goes on in the background."""
        began = time.perf_counter()
        for worker in self.workers:
            worker.start_compiling()
        for worker in self.workers if wait else ():
            worker.finish_compiling()
        self._compile_s += time.perf_counter() - began

    def _scorer_rows(self, rows: Rows, thetas: Any) -> Rows:
        overrides = self._trainer.loop_overrides(rows.overrides) | {THETA: thetas}
        return self._schedule.scorer_rows(rows._replace(overrides=overrides))

    def _new_chunk(self, span: slice, state: Any) -> Chunk:
        training = self.workers[0].new_jobs(rows := jax.tree.map(np.array, take(self.rows, span)))
        thetas, at = training.reading.value, np.arange(len(rows.numbers))
        training.fresh[:] = state is None
        if state is not None:
            store(training.state, at, state, span)
        scoring, best, record = None, None, self._schedule.new_record(len(at))
        if self._schedule.scorer is not None:
            scoring = self.workers[1].new_jobs(self._scorer_rows(rows, thetas))
            best = jax.tree.map(np.zeros_like, thetas)
        chunk = Chunk(training, scoring, best, np.zeros(len(at), bool), record, np.zeros(2))
        self._schedule.start(chunk, at)
        return chunk

    def _run_chunk(
        self, span: slice, state: Any, checkpoints: Checkpoints, bar: Bar
    ) -> tuple[Chunk, bool]:
        chunk, kind = self._new_chunk(span, state), 0
        was_saved = checkpoints.read_into("progress", chunk)
        self.compile()
        all_jobs = [chunk.training, chunk.scoring][: len(self.workers)]
        while any(map(len, queues := [np.flatnonzero(jobs.pending) for jobs in all_jobs])):
            waves = [len(at) / worker.wave for at, worker in zip(queues, self.workers, strict=True)]
            kind = int(np.argmax(waves)) if self._drop_finished or not waves[kind] else kind
            at, began = queues[kind], time.perf_counter()
            if self._drop_finished:
                # Only full batches run, if there are any. Work that has lasted will probably last.
                at = at[np.argsort(all_jobs[kind].fresh[at], stable=True)]
                at = at[: max(1, int(waves[kind])) * self.workers[kind].wave]
            done = self.workers[kind].advance(all_jobs[kind], at)
            if len(done := done[~chunk.testing[done]]):
                (self._schedule.validated if kind else self._schedule.trained)(chunk, done)
            chunk.seconds[kind] += time.perf_counter() - began
            bar.show(span.start + self._schedule.progress(chunk))
            checkpoints.save("progress", chunk)
        return chunk, was_saved
