"""How much arithmetic a step takes, and how much this machine can do."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.extend.core
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctl.engine.devices import map_blocks
from jaxctl.engine.tiling import plan_tiles

_ELEMENTWISE = """
    abs add add_any cos div eq exp floor ge gt integer_pow le log lt max min mul ne neg pow
    reduce_max reduce_min reduce_sum rem round rsqrt select_n sign sin sqrt square sub tanh
""".split()  # noqa: SIM905
_CHAINS, _LINKS, _ROUNDS = 8, 16, 40_000


def equations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Every equation at any depth, with how often the scans around it repeat it."""
    for equation in jaxpr.eqns:
        yield equation, repeats
        length = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner, repeats * length)


def operations(function: Callable, *arguments: Any) -> int:
    """The floating-point operations as written: each counts 1, even a sine, and a look-up 0."""
    total = 0
    for equation, repeats in equations(jax.make_jaxpr(function)(*arguments).jaxpr):
        values = [value.aval for value in (*equation.invars, *equation.outvars)]
        reals = [v.size for v in values if jax.dtypes.issubdtype(v.dtype, jnp.floating)]
        if reals and equation.primitive.name in _ELEMENTWISE:
            total += repeats * max(reals)
        if reals and equation.primitive.name == "dot_general":
            summed = equation.params["dimension_numbers"][0][0]
            total += repeats * 2 * values[-1].size * math.prod(values[0].shape[i] for i in summed)
    return total


def peak_job(dtype: Any) -> tuple[Callable, Float[Array, " lanes"], int]:
    """Nothing but multiply-adds on every device: the function, its argument and its operations."""

    def churn(_: Any, x: Array) -> Array:
        # Independent chains hide each other's latency.
        chains = [x + chain for chain in range(_CHAINS)]
        for _ in range(_LINKS):
            chains = [chain * x + 0.125 for chain in chains]
        return sum(chains[1:], chains[0]) * (1 / _CHAINS) + 0.125

    width = max(plan_tiles(1).width, 256)

    def job(lanes: Array) -> Array:
        return map_blocks(lambda _, x: jax.lax.fori_loop(0, _ROUNDS, churn, x), (), lanes, width)

    lanes = jnp.full(width * jax.local_device_count(), 0.25, dtype)
    return job, lanes, _ROUNDS * operations(churn, 0, lanes)
