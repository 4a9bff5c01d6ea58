"""Plants as a user would write them."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxctl


class Walk(jaxctl.Plant):
    """Noisy, with a vector state and a vector input. The best input is -x / `pace`."""

    shake: float = 0.1
    pace: float = 0.5

    bounds = -np.ones(2), np.ones(2)
    actions = jaxctl.Box([-1, -1], [1, 1])

    def noise(self, key):
        return jax.random.normal(key, (2,))

    def step(self, x, u, noise):
        return x + self.pace * u + self.shake * noise

    def cost(self, x, u, x_next):
        return jnp.sum(x_next**2)


def with_nan(plant, field):
    """As a traced value can be, where no constructor sees it."""
    return jax.tree.map_with_path(lambda path, v: np.nan if path[0].name == field else v, plant)
