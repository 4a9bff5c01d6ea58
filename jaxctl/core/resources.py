"""How many cores and how much memory this process may use, inside a container or a batch job too.

No library reads both limits from nested control groups of both versions.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import psutil

from jaxctl.core.errors import InputError

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# A smaller job is let through unasked, since asking takes longer than it would.
_SURELY_FITS = 2**26


def _group_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in `files`, for each control group that holds this process and sets them."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers == "" or controller in controllers.split(","):
                for group in (Path(path), *Path(path).parents):
                    folder = _GROUPS / (controllers and controller) / str(group).lstrip("/")
                    with contextlib.suppress(OSError, ValueError):
                        words = " ".join((folder / file).read_text() for file in files)
                        yield [int(word) for word in words.split()]


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_group_limits("cpu", "cpu.max"),
        *_group_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cores or 1, *(math.ceil(time / period) for time, period in quotas if time > 0)])


def require_memory(needed: float, cause: str, on_device: bool = False) -> None:
    """Refuse a job that needs more bytes than are left on the host, or `on_device` on a GPU."""
    if needed < _SURELY_FITS:
        return
    limits = [
        *_group_limits("memory", "memory.max"),
        *_group_limits("memory", "memory.limit_in_bytes"),
    ]
    used, place = psutil.Process().memory_info().rss, "memory"
    available = min([psutil.virtual_memory().available, *(limit - used for (limit,) in limits)])
    if on_device and "bytes_limit" in (stats := jax.local_devices()[0].memory_stats() or {}):
        available, place = stats["bytes_limit"] - stats["bytes_in_use"], "the GPU's memory"
    if needed > available:
        raise InputError(
            f"{cause} would need about {needed / 2**30:,.1f} GiB of {place}, "
            f"and {max(available, 0) / 2**30:.1f} GiB is available"
        )
