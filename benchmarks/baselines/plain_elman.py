"""The default Elman training as plain Flax: a one-hot matrix product under `vmap(scan)`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn

from benchmarks.measure import warm

CUTS = [[-0.8, 0.8], [-0.5, 0.5], np.radians([-6, -1, 0, 1, 6]), np.radians([-50, 50])]


def uniform(reach):
    return lambda key, shape, dtype: jax.random.uniform(key, shape, dtype, -reach, reach)


class Network(nn.Module):
    @nn.compact
    def __call__(self, box, action, context):
        inputs = jnp.append(jax.nn.one_hot(box, 162), action)
        total = nn.Dense(14, kernel_init=uniform(0.5), bias_init=uniform(0.25))(inputs)
        hidden = nn.sigmoid(total + nn.Dense(14, False, kernel_init=uniform(0.25))(context))
        return hidden, nn.Dense(1, kernel_init=uniform(0.25), bias_init=uniform(0.25))(hidden)[0]


def box_of(x):
    bins = [jnp.sum(value >= np.array(cuts)) for value, cuts in zip(x, CUTS, strict=True)]
    return bins[0] + 3 * bins[1] + 9 * bins[2] + 54 * bins[3]


def advance(state, force):
    x, v, a, w = state
    push = (force + 0.05 * w * w * jnp.sin(a)) / 1.1
    turning = (9.8 * jnp.sin(a) - jnp.cos(a) * push) / (2 / 3 - 0.05 / 1.1 * jnp.cos(a) ** 2)
    v, w = v + 0.02 * (push - 0.05 / 1.1 * turning * jnp.cos(a)), w + 0.02 * turning
    return jnp.stack([x + 0.02 * v, v, a + 0.02 * w, w])


def elman(agents, steps, rate, discount, decay, exploration, window):
    network, optimizer = Network(), optax.adam(rate)

    def both_actions(weights, x, context):
        return jax.vmap(network.apply, (None, None, 0, None))(
            weights, box_of(x), jnp.array([-1.0, 1.0]), context
        )

    def update(carry, key):
        weights, moments, x, context = carry

        def step(carry, draws):
            x, context = carry
            hidden, values = both_actions(weights, x, context)
            right = jnp.where(draws[0] < exploration, draws[1] < 0.5, values[1] >= values[0])
            after = advance(x, jnp.where(right, 10.0, -10.0))
            failed = (jnp.abs(after[0]) > 2.4) | (jnp.abs(after[2]) > np.radians(12))
            after = jnp.where(failed, 0.02 * draws[2:] - 0.01, after)
            seen = (box_of(x), 2.0 * right - 1, context), values.max(), failed
            return (after, jnp.where(failed, 0, hidden[right.astype(int)])), seen

        def back(later, seen):
            total = jnp.where(seen[1], -1, discount * (decay * later[0] + (1 - decay) * later[1]))
            return (total, seen[0]), total

        def loss(weights):
            values = jax.vmap(network.apply, (None, 0, 0, 0))(weights, *inputs)[1]
            return 0.5 * jnp.mean((values - returns) ** 2)

        draws = jax.random.uniform(key, (window, 6))
        (x, context), (inputs, best, failed) = jax.lax.scan(step, (x, context), draws)
        last = both_actions(weights, x, context)[1].max()
        returns = jax.lax.scan(back, (last, last), (best, failed), reverse=True)[1]
        change, moments = optimizer.update(jax.grad(loss)(weights), moments)
        return (optax.apply_updates(weights, change), moments, x, context), failed.sum()

    def train(key):
        weights = network.init(key, 0, 0.0, jnp.zeros(14))
        first = weights, optimizer.init(weights), jnp.zeros(4), jnp.zeros(14)
        return jax.lax.scan(update, first, jax.random.split(key, steps // window))[1].sum()

    job, keys = jax.jit(jax.vmap(train)), jax.random.split(jax.random.key(0), agents)
    trials, run_s = warm(lambda: job(keys), repeats=3)
    return {"steps_per_s": agents * steps / run_s, "median_trials": float(np.median(trials))}
