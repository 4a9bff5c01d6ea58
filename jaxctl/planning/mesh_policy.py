"""A planned policy as a table of inputs, which acts on the observation and needs no model."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxctl.core.box import Box
from jaxctl.core.fields import setting, static
from jaxctl.core.mesh import Mesh
from jaxctl.core.randomness import restart_keys
from jaxctl.core.trees import as_vector, cast_reals, in_groups, real_variables, variables
from jaxctl.planning.value_policy import ValuePolicy
from jaxctl.plants.base import Plant
from jaxctl.plants.random_walks import any_state
from jaxctl.policies.base import Policy

Readout = tuple[tuple[int, ...], ...]


class MeshPolicy(Policy, name="mesh_policy"):
    """Interpolates the inputs `theta[corner, component]`; or unless `smooth`, takes the nearest."""

    mesh: Mesh = setting(help="over the state")
    readout: Readout = static(help="each variable's place in the observation, or its cos and sin's")
    smooth: bool = static(True, "interpolate")

    def act(self, observation: Any) -> Array:
        seen, row = real_variables(observation), []
        for places, low in zip(self.readout, variables(self.mesh.low), strict=True):
            if len(places) == 1:
                row.append(seen[places[0]])
            else:
                turned = jnp.arctan2(seen[places[1]], seen[places[0]]) - low
                row.append(low + turned - math.tau * jnp.floor(turned / math.tau))
        corner, places_in_cell = self.mesh.stencil(row)
        shares = [place if self.smooth else jnp.round(place) for place in places_in_cell]
        columns = jnp.asarray(self.theta).T
        inputs = [self.mesh.interpolate(column, corner, shares) for column in columns]
        return jnp.stack(inputs) if len(inputs) > 1 else inputs[0]


def tabulated(policy: ValuePolicy, readout: Readout) -> MeshPolicy:
    """What `policy` does at each corner of its mesh."""
    mesh = policy.mesh.replace(low=policy.mesh.low.tolist(), high=policy.mesh.high.tolist())
    return MeshPolicy(
        np.asarray(_inputs(policy)), mesh, readout, isinstance(policy.plant.actions, Box)
    )


@jax.jit
def _inputs(policy: ValuePolicy) -> Float[Array, "corners inputs"]:
    corners = policy.mesh.corners().astype(policy.theta.dtype)
    act = jax.vmap(lambda row: as_vector(policy.act(policy.plant.to_state(row)), row.dtype))
    return jax.lax.collapse(jax.lax.map(act, in_groups(corners, 128)), 0, 2)[: len(corners)]


@jax.jit
def _states_and_observations(plant: Plant) -> tuple[Array, Array]:
    states = jax.vmap(any_state, (None, 0))(plant, restart_keys(np.uint32(0), jnp.arange(64)))
    return jax.vmap(lambda x: (plant.to_row(x), as_vector(plant.observe(x), jnp.float32)))(states)


def identity(plant: Plant) -> Readout:
    return tuple((place,) for place in range(plant.state_size))


def find_readout(plant: Plant) -> Readout | None:
    """Where the observation shows each variable, as itself or as a cosine and a sine; or None."""
    if type(plant).observe is Plant.observe:
        return identity(plant)
    rows, seen = jax.device_get(_states_and_observations(cast_reals(plant, np.float32)))

    def places(*wanted: np.ndarray) -> tuple[int, ...]:
        matches = [np.abs(seen.T - each).max(1) <= 1e-4 * np.abs(each).max() for each in wanted]
        return tuple(int(each.argmax()) for each in matches if all(map(np.any, matches)))

    found = tuple(places(values) or places(np.cos(values), np.sin(values)) for values in rows.T)
    return found if all(found) else None
