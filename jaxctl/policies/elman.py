"""Acting greedily on the action values of an Elman network."""

from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctl.core.backend import add_at, compute_once, gather, lanes_last
from jaxctl.core.box import Box
from jaxctl.core.choosing import greedy, pick
from jaxctl.core.fields import setting, static
from jaxctl.core.grid import Grid
from jaxctl.core.mesh import Mesh
from jaxctl.core.struct import Struct
from jaxctl.core.trees import real_variables
from jaxctl.policies.base import Policy

Weights = dict[str, Array]
# A cell's number, which stands for a one-hot row; or a list of real inputs.
Features = Any


class Elman(Struct, name="network"):
    """The shape of an Elman network, and what it is fed.

    `inputs` is a grid, whose cell is fed one-hot; a factor for each observed variable; or a box
    that is scaled to -1..1, by default the plant's.
    """

    inputs: Grid | Mesh | Box | Any = None
    hidden: int = static(14, "hidden units", most=1024)
    activation: Literal["sigmoid", "tanh"] = static("sigmoid", "of the hidden units")
    recurrent: bool = static(True, "whether there is a context layer, and so a memory")
    action_shape: tuple[int, ...] = static(())

    def _module(self, inputs: int, dtype: DTypeLike) -> Any:
        from jaxctl.policies.elman_network import ElmanNetwork

        shape = inputs, self.hidden, self.activation, self.recurrent, self.action_shape
        return ElmanNetwork(*shape, dtype)

    def init(self, key: Array, dtype: DTypeLike) -> Weights:
        width = self.inputs.size if isinstance(self.inputs, Grid | Mesh | Box) else len(self.inputs)
        module = self._module(width, dtype)
        return module.init(key, method=lambda module: module.output_bias)["params"]

    def apply(self, weights: Weights, inputs: list[Array], context: Array, codes: list) -> Any:
        """For each action's code, the hidden layer and Q. Any lanes are on the last axes."""
        module = self._module(len(inputs), weights["output_bias"].dtype)
        return module.apply({"params": weights}, inputs, context, codes)

    def features(self, observation: Any) -> Features:
        if isinstance(self.inputs, Box):
            return self.inputs.scaled(observation)
        if isinstance(self.inputs, Grid | Mesh):
            return compute_once(self.inputs.index(observation))
        return [a * b for a, b in zip(real_variables(observation), self.inputs, strict=True)]

    def blank_context(self, weights: Weights) -> Float[Array, " hidden"]:
        return jnp.zeros_like(weights["hidden_bias"])

    def consider(
        self, weights: Weights, features: Features, context: Array, actions: Sequence[Any]
    ) -> tuple[Sequence[Float[Array, " hidden"]], Sequence[Float[Array, ""]]]:
        """For each action, the hidden layer and Q."""

        def outputs(weights: Weights, features: Features, context: Array, codes: list) -> Any:
            return self.apply(*in_use(weights, features), context, codes)

        codes = action_codes(actions, weights["output_bias"].dtype)
        return lanes_last(outputs)(weights, features, context, codes)


def in_use(weights: Weights, features: Features) -> tuple[Weights, list[Array]]:
    """The weights and inputs that bear on a step. A cell is an input of 1 with its own row."""
    if isinstance(features, list):
        return weights, features
    table = weights["input_weights"]
    first_row = jnp.arange(table[0].size, dtype=jnp.int32).reshape(table.shape[1:])
    row = gather(table.ravel(), features * first_row.size + first_row)
    return weights | {"input_weights": row[None]}, [jnp.ones_like(features, row.dtype)]


def add_in_use(total: Weights, change: Weights, features: Features, live: Array) -> Weights:
    """`total`, plus in each `live` lane a `change` to the weights that were `in_use`."""

    def add(name: str) -> Array:
        if name != "input_weights" or isinstance(features, list):
            return jnp.where(live, total[name] + change[name], total[name])
        lanes = jnp.indices(features.shape, jnp.int32, sparse=True)
        rows = jnp.moveaxis(jnp.where(live, change[name][0], 0), 0, -1)
        return add_at(total[name], (features, slice(None), *lanes), rows)

    return {name: add(name) for name in total}


def action_codes(actions: Sequence[Any], dtype: DTypeLike) -> list[Array]:
    """Numbers are spaced evenly from -1 to 1. Each component of a vector is scaled to that."""
    if np.ndim(actions[0]) == 0:
        return [jnp.asarray(code, dtype) for code in np.linspace(-1, 1, len(actions)).tolist()]
    rows = jnp.stack(list(actions), dtype=dtype)
    low, high = rows.min(0), rows.max(0)
    return list((2 * rows - low - high) / jnp.where(high > low, high - low, 1))


class ElmanPolicy(Policy, name="elman_policy"):
    """Takes the action with the highest Q. Its hidden layer is the next step's context."""

    network: Elman = setting(help="the network whose weights are theta")
    actions: Sequence[Any] = setting(help="the inputs to choose from")

    def begin(self, observation: Any) -> Float[Array, " hidden"]:
        return self.network.blank_context(self.theta)

    def step(self, memory: Float[Array, " hidden"], observation: Any) -> tuple[Array, Array]:
        features = self.network.features(observation)
        hidden, values = self.network.consider(self.theta, features, memory, self.actions)
        action = greedy(values)
        return pick(hidden, action), pick(self.actions, action)
