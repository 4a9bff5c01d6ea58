"""The process-wide settings that make JAX fast for small control problems."""

import contextlib
import os

import jax
import platformdirs

_XLA_FLAGS = {
    "--xla_cpu_prefer_vector_width": "512",
    # Loops under this many bytes of traffic compile to one kernel, with no dispatch per step.
    "--xla_backend_extra_options": "xla_cpu_small_while_loop_byte_threshold=1000000000",
}
# XLA aborts the process on a flag that it does not know, so untried versions get none.
_FIRST_UNTRIED_JAX = (0, 13)


def setup(cores: int | None = None, cache: bool = True) -> None:
    """Use every core, wide vector instructions and a compile cache. Call it before using JAX.

    `cores` is the number of CPU devices; by default, every core that this process may use.
    The cache lies in the user's cache folder. Whatever the user has set already is kept:
    `JAX_NUM_CPU_DEVICES`, `JAX_COMPILATION_CACHE_DIR`, and each flag in `XLA_FLAGS`.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in flags
    if cores is not None or not chosen:
        try:
            jax.config.update("jax_num_cpu_devices", _usable_cores() if cores is None else cores)
        except RuntimeError:
            raise RuntimeError("call jaxctl.setup() before the first JAX computation") from None
    if jax.__version_info__ < _FIRST_UNTRIED_JAX:
        ours = [f"{name}={value}" for name, value in _XLA_FLAGS.items() if name not in flags]
        os.environ["XLA_FLAGS"] = " ".join([*ours, flags]).strip()
    if cache and jax.config.values["jax_compilation_cache_dir"] is None:
        # A read-only home folder costs only the cache.
        with contextlib.suppress(OSError):
            folder = platformdirs.user_cache_path("jaxctl")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
