"""The process-wide settings that make JAX fast for small control problems."""

import contextlib
import os
import re
import warnings
from pathlib import Path

import jax
import platformdirs

from jaxctl.core.backend import accepted_flags
from jaxctl.core.ranges import require_count
from jaxctl.core.resources import usable_cores

_CACHE_BYTES = 2**30
_DAMAGED_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def setup(cores: int | None = None, cache: bool = True) -> None:
    """Use every core, wide vector instructions and a compile cache. Call it before using JAX.

    `cores` is the number of CPU devices; by default, as many as this process may keep busy. With
    `cache`, up to 1 GiB of compiled programs is kept in the user's cache folder. Whatever the user
    has set for JAX, and each flag in `XLA_FLAGS`, is kept.
    """
    flags = os.environ.get("XLA_FLAGS", "").strip()
    if flags and not flags.startswith("-"):
        # XLA reads such a value as the name of a file of flags.
        flags = " ".join(Path(flags).read_text().split())
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in flags
    if cores is not None or not chosen:
        require_count("cores", cores := usable_cores() if cores is None else cores, 4096)
        try:
            jax.config.update("jax_num_cpu_devices", cores)
        except RuntimeError:
            raise RuntimeError("call jaxctl.setup() before the first JAX computation") from None
    folder = platformdirs.user_cache_path("jaxctl")
    if cache and jax.config.values["jax_compilation_cache_dir"] is None:
        # A read-only home folder costs only the cache.
        with contextlib.suppress(OSError):
            _use_cache(folder)
    known = accepted_flags(folder / f"flags-{jax.__version__}" if cache else None)
    ours = [flag for flag in known if flag.partition("=")[0] not in flags]
    os.environ["XLA_FLAGS"] = " ".join([*ours, flags]).strip()


def _use_cache(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # JAX's own size limit reads every entry, under a lock, each time that it writes one.
    entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
    total = 0
    for facts, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        if (total := total + facts.st_size) > _CACHE_BYTES:
            entry.unlink(missing_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    least_time = "jax_persistent_cache_min_compile_time_secs"
    if least_time.upper() not in os.environ and jax.config.values[least_time] == 1:
        jax.config.update(least_time, 0)
    show = warnings.showwarning

    def discard_damaged(message: Warning | str, *details: object) -> None:
        """JAX warns of a damaged entry, and never replaces it. Once it is gone, JAX does."""
        if damaged := _DAMAGED_ENTRY.match(str(message)):
            for entry in folder.glob(f"{damaged[1]}-*-cache"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *details)  # type: ignore[arg-type]

    warnings.showwarning = discard_damaged  # type: ignore[assignment]
