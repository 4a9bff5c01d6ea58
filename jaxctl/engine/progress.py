"""A progress bar, and a stopwatch."""

import collections
import contextlib
import time
from typing import Any

import tqdm

# The time left is shown once this much of the job has been timed, or after this many seconds.
_TIMED_SHARE, _TIMED_SECONDS = 0.1, 20


class Bar(contextlib.AbstractContextManager):
    """On standard error, and only once the run that `began` then has lasted a second."""

    def __init__(
        self, total: int, label: str = "", began: float | None = None, timed: bool = True
    ) -> None:
        waited = 0 if began is None else time.monotonic() - began
        form = "{desc}{percentage:3.0f}% |{bar}| {elapsed} gone{postfix}"
        pace: Any = {"delay": max(0.1, 1 - waited), "mininterval": 0.5, "miniters": 0}
        self._bar = tqdm.tqdm(
            total=total, desc=label and f"{label}: ", bar_format=form, leave=False, **pace
        )
        self._timed, self._marks = timed, collections.deque[tuple[float, float]](maxlen=64)
        self._first: tuple[float, float] | None = None

    def show(self, done: float, worked: bool = True) -> None:
        """Say how much of the total is `done`: by work just now, or else from a checkpoint."""
        now, total = time.monotonic(), self._bar.total or 1
        if not worked and done > self._bar.n + 0.5:
            self._first = None
            self._marks.clear()
        elif self._timed:
            # Timing starts after the first slice, since that one waits for the compiler.
            self._first = self._first or (now, done)
            self._marks.append((now, done))
            # Only the later half counts, since the first slices are mostly fixed cost.
            then, before = self._marks[len(self._marks) // 2]
            seconds, share = now - self._first[0], (done - self._first[1]) / total
            if done > before and seconds > 2 and (share > _TIMED_SHARE or seconds > _TIMED_SECONDS):
                left = tqdm.tqdm.format_interval((total - done) * (now - then) / (done - before))
                self._bar.set_postfix_str(f"about {left} left", refresh=False)
        self._bar.update(min(done, total) - self._bar.n)

    def __exit__(self, *_: object) -> None:
        self._bar.close()


class Stopwatch:
    """Adds up the time spent inside its `with` blocks."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __enter__(self) -> None:
        self.seconds -= time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter()
