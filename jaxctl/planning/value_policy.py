"""Choosing an input by looking one step ahead, on costs that are known at a mesh's corners."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.box import Box
from jaxctl.core.choosing import greedy, pick
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting
from jaxctl.core.mesh import Mesh
from jaxctl.core.struct import Real
from jaxctl.core.trees import as_vector, real_dtype
from jaxctl.plants.base import Plant, State
from jaxctl.plants.inputs import input_shape
from jaxctl.plants.stepping import advance, nan_unless_finite
from jaxctl.policies.base import Policy

# A larger set of inputs is searched in a loop.
_FEW_INPUTS = 8
# After a coarse grid, each round searches a third as far around the best input so far.
_REFINEMENTS = 7


class Outcome(NamedTuple):
    """Where one input leads from one state. With noise, each array has an entry for each sample."""

    cost: Array
    weight: Array
    """Of what follows: the discount, or 0 at an end."""
    corner: Array
    places: list[Array]


class ValuePolicy(Policy, name="value"):
    """Looks one step ahead on the costs `theta[corner]` of `mesh`. It sees the whole state."""

    plant: Plant = setting(help="the model that it looks ahead with")
    mesh: Mesh = setting(help="the corners that theta has costs for")
    discount: Real = setting(1.0, "the weight of the next step's cost", least=0, most=1)
    noise: Any = setting(None, "the samples of a noisy plant's noise that it averages over")
    penalty: Real | None = setting(None, "for each cell by which a step leaves the mesh", least=0)

    @property
    def has_few_inputs(self) -> bool:
        return are_few(self.plant.actions)

    def cost_to_go(self, x: State) -> Float[Array, ""]:
        """Where episodes never end and there is no discount, this is over the cheapest state's."""
        return self.mesh.interpolate(jnp.asarray(self.theta), *self.mesh.stencil(x))

    def observe(self, plant: Plant, x: State) -> Any:
        return x

    def outcome(self, x: State, u: Any) -> Outcome:
        def given(*noise: Any) -> Outcome:
            after = advance(self.plant, x, u, *noise)
            done, cost = (
                self.plant.done(after),
                self.plant.cost(x, u, after) + nan_unless_finite(after),
            )
            if self.penalty is not None:
                cost += jnp.where(done, 0, self.penalty * jnp.abs(self.overshoot(after)).sum())
            return Outcome(cost, jnp.where(done, 0, self.discount), *self.mesh.stencil(after))

        return given() if self.noise is None else jax.vmap(given)(self.noise)

    def overshoot(self, x: State) -> Float[Array, " state"]:
        """By how many cells each variable lies above the mesh, or minus how many below it."""
        places = jnp.stack([place for _, place in self.mesh.locate(x)])
        return places - jnp.clip(places, -0.01, 1.01)

    def expected(self, outcome: Outcome) -> Array:
        cost, weight, corner, places = outcome
        total = cost + weight * self.mesh.interpolate(jnp.asarray(self.theta), corner, places)
        return total if self.noise is None else total.mean(-1)

    def act(self, x: State) -> Array:
        def cost(u: Any) -> Array:
            return self.expected(self.outcome(x, u))

        def cheapest(inputs: Array) -> Array:
            return inputs[jnp.argmin(jnp.nan_to_num(jax.vmap(cost)(inputs), nan=jnp.inf))]

        actions = self.plant.actions
        if self.has_few_inputs:
            return pick(self.plant.choices, greedy([-cost(u) for u in self.plant.choices]))
        if not isinstance(actions, Box):
            return cheapest(jnp.asarray(self.plant.choices))
        shape, dtype = input_shape(actions), real_dtype(self.theta)
        low, high = (as_vector(end, dtype) for end in (actions.low, actions.high))
        shares, moves = (table.astype(dtype) for table in _input_search(len(low)))

        def refine(u: Array, moves: Any) -> tuple[Array, None]:
            tried = jnp.clip(u.ravel() + moves * (high - low), low, high)
            return cheapest(tried.reshape(-1, *shape)), None

        first = cheapest((low + shares * (high - low)).reshape(-1, *shape))
        return jax.lax.scan(refine, first, moves)[0]


def _input_search(components: int) -> tuple[np.ndarray, np.ndarray]:
    """In shares of the inputs' ranges: a coarse grid, and the moves to try in each later turn."""
    if components > 4:
        raise InputError("value iteration takes a Box of at most 4 inputs")
    levels = {1: 9, 2: 5}.get(components, 3)
    grid = np.array(list(itertools.product(np.linspace(0, 1, levels), repeat=components)))
    reaches = 3.0 ** -np.arange(1, _REFINEMENTS + 1) / (levels - 1)
    moves = [
        np.outer([0, -1, 1, -2, 2], reach * axis)
        for reach in reaches
        for axis in np.eye(components)
    ]
    return grid, np.array(moves)


def are_few(actions: Any) -> bool:
    """Whether value iteration can afford to keep every input's outcome at every point."""
    return not isinstance(actions, Box) and len(actions) <= _FEW_INPUTS


def inputs_tried(actions: Any) -> int:
    """How many inputs `ValuePolicy.act` tries."""
    if not isinstance(actions, Box):
        return len(actions)
    grid, moves = _input_search(actions.size)
    return len(grid) + moves[..., 0].size
