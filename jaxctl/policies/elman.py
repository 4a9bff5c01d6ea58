"""Acting greedily on the action values of an Elman network."""

from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jaxctl.core.backend import compute_once
from jaxctl.core.box import Box
from jaxctl.core.choosing import greedy, pick
from jaxctl.core.fields import setting, static
from jaxctl.core.grid import Grid
from jaxctl.core.mesh import Mesh
from jaxctl.core.struct import Struct
from jaxctl.policies.base import Policy

Weights = dict[str, Array]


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

    def _module(self, dtype: DTypeLike) -> Any:
        from jaxctl.policies.elman_network import ElmanNetwork

        width = self.inputs.size if isinstance(self.inputs, Grid | Mesh | Box) else len(self.inputs)
        return ElmanNetwork(
            width, self.hidden, self.activation, self.recurrent, self.action_shape, dtype
        )

    def init(self, key: Array, dtype: DTypeLike) -> Weights:
        blank = jnp.zeros(self.hidden, dtype)
        return self._module(dtype).init(key, blank, jnp.zeros(self.action_shape, dtype))["params"]

    def apply(self, weights: Weights, method: str, *arguments: Any) -> Any:
        module = self._module(weights["output_bias"].dtype)
        return module.apply({"params": weights}, *arguments, method=method)

    def features(self, observation: Any) -> Array:
        if isinstance(self.inputs, Box):
            return jnp.stack(self.inputs.scaled(observation))
        if isinstance(self.inputs, Grid | Mesh):
            return compute_once(self.inputs.index(observation))
        values = jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(observation)])
        return values * jnp.stack(list(self.inputs))

    def blank_context(self, weights: Weights) -> Float[Array, " hidden"]:
        return jnp.zeros_like(weights["hidden_bias"])

    def consider(
        self, weights: Weights, features: Array, context: Array, actions: Sequence[Any]
    ) -> tuple[Sequence[Float[Array, " hidden"]], Sequence[Float[Array, ""]]]:
        """For each action, the hidden layer and Q."""
        recalled = compute_once(
            self.apply(weights, "recall", self.apply(weights, "drive", features), context)
        )
        outputs = [
            self.apply(weights, "__call__", recalled, code) for code in action_codes(actions)
        ]
        hidden, values = zip(*outputs, strict=True)
        return hidden, compute_once(values)


def action_codes(actions: Sequence[Any]) -> list[Any]:
    """Numbers are spaced evenly from -1 to 1. Each component of a vector is scaled to that."""
    if np.ndim(actions[0]) == 0:
        return np.linspace(-1, 1, len(actions)).tolist()
    rows = jnp.stack(list(actions))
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
