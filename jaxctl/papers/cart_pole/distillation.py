"""Fitting an Elman network to a finished table."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxctl.core.choosing import greedy
from jaxctl.learners.online.base import Transition
from jaxctl.learners.online.elman_q import ElmanQ, ElmanState
from jaxctl.plants.base import Plant
from jaxctl.policies.elman import Weights, action_codes


class Distillation(ElmanQ, name="distillation"):
    """Follows `table[cell, action]`, exploring, and fits Q to 1 for its choice and 0 for the rest.

    The table's own values make poor targets: those that decide a choice can differ by a millionth.
    """

    table: Any = None

    def preferences(self, features: Array, values: Sequence[Array]) -> Sequence[Array]:
        return list(jnp.moveaxis(self.table[features], -1, 0))

    def loss(
        self,
        weights: Weights,
        plant: Plant,
        state: ElmanState,
        memory: Array,
        burst: Transition,
        observation: Any,
    ) -> Float[Array, ""]:
        decisions, codes = burst.decision, action_codes(plant.choices)
        targets = jax.nn.one_hot(
            greedy(self.preferences(decisions.features, ())), len(codes), axis=0
        )
        as_if = [decisions._replace(code=jnp.full_like(decisions.code, code)) for code in codes]
        values = jnp.stack([self.taken_values(weights, steps) for steps in as_if])
        return 0.5 * jnp.mean(jnp.where(burst.live, values - targets.astype(values.dtype), 0) ** 2)
