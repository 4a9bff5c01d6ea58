"""One call of a controller: the observation comes in, the memory is kept, the input goes out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxctl.core.backend import checking_indices
from jaxctl.core.errors import InputError
from jaxctl.core.trees import as_pytree, cast_reals
from jaxctl.engine.episodes import ClosedLoop
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy, theta_of
from jaxctl.results.export import interface
from jaxctl.results.export.arithmetic import convert
from jaxctl.results.export.language import Array, Language, Parts, identifier
from jaxctl.results.export.program import BOOL, Program, Value, flat, plus, variable
from jaxctl.results.export.translate import known, translate

_REAL = np.dtype(np.float32)


def _observe(loop: ClosedLoop) -> Any:
    loop = loop.bind({})
    x = loop.plant.to_state(jnp.zeros(loop.plant.state_size))
    return jax.tree.map(jnp.asarray, as_pytree(loop.policy.observe(loop.plant, x)))


def _step(loop: ClosedLoop, memory: Any, observation: Any) -> tuple[Any, jax.Array]:
    loop = loop.bind({})
    memory, u = loop.policy.step(memory, observation)
    return memory, jnp.asarray(loop.plant.allowed(u))


def _begin(loop: ClosedLoop, observation: Any) -> Any:
    """The first memory, in the dtypes that steps keep it in: a Python 0 may stand for a real."""
    first = loop.bind({}).policy.begin(observation)
    if not any(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(first)):
        return first
    later = jax.eval_shape(_step, loop, first, observation)[0]
    return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), first, later)


def source_code(plant: Plant, policy: Policy, language: Language) -> str:
    """The whole file."""
    # The settings are traced in float32, as in an episode, so that a cell's edge rounds alike.
    loop = ClosedLoop(plant, policy.replace(theta=None))
    loop, theta = cast_reals((loop, theta_of(plant, policy)), _REAL)
    loop = ClosedLoop(loop.plant, loop.policy.replace(theta=theta))
    if not loop.is_finite():
        raise InputError("the policy or the plant holds a number that is not finite")
    with checking_indices():
        seen = jax.eval_shape(_observe, loop)
        begin, first = jax.make_jaxpr(_begin, return_shape=True)(loop, seen)
        step, (later, u) = jax.make_jaxpr(_step, return_shape=True)(loop, first, seen)
    if _layout(first) != _layout(later):
        raise InputError(f"begin gives a memory of {_layout(first)}, but step {_layout(later)}")

    program = Program(language)
    names, about = interface.describe(plant, loop.bind({}).policy, seen)
    settings = [
        known(program, leaf, jax.tree_util.keystr(path).lstrip("."))
        for path, leaf in jax.tree.leaves_with_path(loop)
    ]
    observation = _read_observation(program, seen, names)
    pairs = zip(step.jaxpr.invars[len(settings) :], step.jaxpr.outvars[:-1], strict=False)
    unchanged = [before is after for before, after in pairs]
    memory, fields = _start_memory(program, begin, settings + observation, first, unchanged)
    *after, wanted = translate(program, step, settings + memory + observation)
    kept = [(old, new) for old, new in zip(memory, after, strict=True) if old.known is None]
    program.write(_buffer("input", 0, wanted.shape, wanted.dtype), wanted)
    program.write_all([old for old, _ in kept], [new for _, new in kept])
    body, tables = program.finish()
    return language.file(Parts(about, tables, fields, len(names), np.zeros(u.shape, u.dtype), body))


def _layout(memory: Any) -> list[str]:
    return [f"{leaf.dtype}{list(leaf.shape)}" for leaf in jax.tree.leaves(memory)]


def _buffer(name: str, first: int, shape: tuple[int, ...], dtype: np.dtype) -> Value:
    return Value(shape, dtype, lambda index: f"{name}[{plus(flat(index, shape), first)}]")


def _read_observation(program: Program, seen: Any, names: list[str]) -> list[Value]:
    """Copies, so that the caller may pass one array as both the observation and the input."""
    leaves, first, labels = [], 0, set()
    for leaf in jax.tree.leaves(seen):
        label = f"obs_{identifier(names[first]) if leaf.size == 1 else first}"
        while label in labels:
            label += "_"
        labels.add(label)
        value = _buffer("observation", first, leaf.shape, _REAL)
        if leaf.dtype.kind in "iu":
            value = convert(program, value, np.dtype(np.int32))
        leaves.append(program.copy(convert(program, value, leaf.dtype), label))
        first += leaf.size
    return leaves


def _start_memory(
    program: Program, begin: Any, arguments: list[Value], first: Any, unchanged: list[bool]
) -> tuple[list[Value], list[Array]]:
    """Begin the memory at an episode's first call. A part that is always the same is a constant."""
    prefix, memory = program.language.memory, []
    fields: list[Array] = []
    started = variable(f"{prefix}started", (), BOOL)
    with program.block("if", program.apply("not", BOOL, started.text)):
        parts = zip(jax.tree.leaves_with_path(first), unchanged, strict=True)
        for ((path, _), same), value in zip(
            parts, translate(program, begin, arguments), strict=True
        ):
            if not value.size or (same and value.known is not None):
                memory.append(value)
                continue
            note = f"memory{jax.tree_util.keystr(path)}"
            if value.dtype.name not in program.language.types:
                raise InputError(f"cannot export the policy's {note}, of type {value.dtype}")
            fields.append(Array(f"part{len(fields) + 1}", np.zeros(value.shape, value.dtype), note))
            memory.append(variable(prefix + fields[-1].name, value.shape, value.dtype))
            program.write(memory[-1], value)
        if fields:
            fields.append(Array("started", np.zeros((), BOOL), "whether the episode has begun"))
            program.write(started, program.constant(np.array(True)))
    return memory, fields
