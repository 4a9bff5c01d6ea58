"""Fitting an Elman network to a finished table."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxctl.core.choosing import greedy
from jaxctl.learners.online.base import Transition
from jaxctl.learners.online.elman_q import ElmanQ, ElmanState
from jaxctl.plants.base import Plant
from jaxctl.policies.elman import action_codes


class Distillation(ElmanQ, name="distillation"):
    """Follows `table[cell, action]`, exploring, and fits Q to 1 for its choice and 0 for the rest.

    The table's own values make poor targets: those that decide a choice can differ by a millionth.
    """

    table: Any = None

    def preferences(self, features: Array, values: Sequence[Array]) -> Sequence[Array]:
        return list(jnp.moveaxis(self.table[features], -1, 0))

    def examples(
        self, plant: Plant, state: ElmanState, context: Array, burst: Transition, observation: Any
    ) -> tuple[list[Array], list[Array]]:
        chosen, like = greedy(self.preferences(burst.decision.features, ())), burst.decision.code
        codes = [jnp.full_like(like, code) for code in action_codes(plant.choices, like.dtype)]
        return codes, [(chosen == action).astype(like.dtype) for action in range(len(codes))]
