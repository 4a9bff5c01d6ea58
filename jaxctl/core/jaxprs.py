"""Reading the programs that JAX traces."""

import hashlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from jaxctl.core.randomness import is_key
from jaxctl.core.trees import as_array, is_real

_ELEMENTWISE = """
    abs add add_any cos div eq exp floor ge gt integer_pow le log lt max min mul ne neg pow
    reduce_max reduce_min reduce_sum rem round rsqrt select_n sign sin sqrt square sub tanh
""".split()  # noqa: SIM905
# What takes more time than an addition, or none.
_WORK = {
    **dict.fromkeys(("sin", "cos", "tan", "atan2", "pow", "rem", "lgamma", "random_split"), 150),
    **dict.fromkeys(("exp", "log", "tanh", "log1p", "logistic", "erf_inv", "random_bits"), 25),
    **dict.fromkeys(("gather", "dynamic_slice", "scatter", "reduce_sum", "concatenate"), 25),
    **dict.fromkeys(("slice", "squeeze", "reshape", "broadcast_in_dim", "optimization_barrier"), 0),
    **dict.fromkeys(("random_poisson", "random_gamma", "random_binomial"), 10_000),
    "dot_general": 400,
    "div": 4,
}
_OPEN_LOOP_TURNS = 30


def equations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Every equation at any depth, with how often the scans around it repeat it."""
    for equation in jaxpr.eqns:
        yield equation, repeats
        length = equation.params["length"] if equation.primitive.name == "scan" else 1
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from equations(inner, repeats * length)


def reads_last_argument(function: Callable, *arguments: Any) -> bool:
    """Whether any result may depend on the last array among the `arguments`."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    return dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1][-1]


def operations(function: Callable, *arguments: Any) -> int:
    """The floating-point operations as written: each counts 1, even a sine, and a look-up 0."""
    total = 0
    for equation, repeats in equations(jax.make_jaxpr(function)(*arguments).jaxpr):
        values = [value.aval for value in (*equation.invars, *equation.outvars)]
        reals = [value.size for value in values if is_real(value)]
        if reals and equation.primitive.name in _ELEMENTWISE:
            total += repeats * max(reals)
        if reals and equation.primitive.name == "dot_general":
            summed = equation.params["dimension_numbers"][0][0]
            total += repeats * 2 * values[-1].size * math.prod(values[0].shape[i] for i in summed)
    return total


def work(function: Callable, *arguments: Any) -> float:
    """A rough measure of the time that one lane takes in `function`, in additions."""

    def total(jaxpr: Any) -> float:
        found = 0.0
        for equation in jaxpr.eqns:
            name, inner = (
                equation.primitive.name,
                list(jax.extend.core.jaxprs_in_params(equation.params)),
            )
            size = max((value.aval.size for value in equation.outvars), default=0)
            if inner:
                turns = _OPEN_LOOP_TURNS if name == "while" else equation.params.get("length", 1)
                found += turns * sum(map(total, inner))
            elif name == "dot_general":
                found += _WORK[name] + 4 * max(value.aval.size for value in equation.invars)
            else:
                found += size * _WORK.get(name, 1)
        return found

    return total(jax.make_jaxpr(function)(*arguments).jaxpr)


def digest(function: Callable, *arguments: Any) -> str:
    """A hash of `function`'s code as JAX traces it: a class in a notebook has no file to hash."""
    traced = jax.jit(function).trace(*arguments)
    found = hashlib.sha256(traced.lower().as_text().encode())
    for array in map(as_array, _constants(traced.jaxpr)):
        found.update(np.asarray(jax.random.key_data(array) if is_key(array) else array).tobytes())
    return found.hexdigest()[:24]


def _constants(traced: Any) -> list[Any]:
    """The arrays that a traced function closes over. Its printed text leaves large ones out."""
    arrays = list(traced.consts)
    for equation, _ in equations(traced.jaxpr):
        arrays += [value.val for value in equation.invars if hasattr(value, "val")]
        arrays += [a for part in equation.params.values() for a in getattr(part, "consts", ())]
    return arrays
