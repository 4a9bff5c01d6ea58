"""Networks' rollouts and rollouts' gradients, against plain JAX with the same plant and flags."""

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np

import jaxctl
from benchmarks.measure import require_agreement, show, warm

# Its track has no end in reach, so that every step is live on both sides.
PLANT, HORIZON = jaxctl.SwingUp(track_limit=1e4), 500
HIGH = np.float32([1e4, 10, 1, 1, 10])


def plain_cost(theta, start):
    def act(seen):
        if not isinstance(theta, dict):
            return theta[0] + seen @ theta[1:]
        hidden = seen
        for name in sorted(theta)[:-1]:
            hidden = hidden @ theta[name][:-1] + theta[name][-1]
            hidden /= 1 + jnp.abs(hidden)
        return (jnp.concatenate([seen, hidden]) @ theta["output"][:-1] + theta["output"][-1])[0]

    def step(x, _):
        u = jnp.clip(act(jnp.stack(PLANT.observe(x)) / HIGH), -1, 1)
        return (after := PLANT.step(x, u)), PLANT.cost(x, u, after)

    return jax.lax.scan(step, PLANT.to_state(start), length=HORIZON)[1].sum()


def plain_means(thetas, starts):
    return jax.vmap(jax.vmap(plain_cost, (None, 0)), (0, None))(thetas, starts).mean()


def job(policy, policies, starts):
    """Our mean cost as a function of the thetas, those thetas, and the starts."""
    rng, theta = np.random.default_rng(0), policy.initial_theta(PLANT, jax.random.key(0))
    thetas = jax.tree.map(
        lambda a: jnp.float32(a + rng.normal(0, 0.01, (policies, *a.shape))), theta
    )

    def ours(thetas, starts):
        return jaxctl.evaluate(PLANT, policy, starts, HORIZON, thetas).cost.mean()

    return ours, thetas, jaxctl.draw_starts(PLANT, starts)


def timed(function, *arguments):
    compiled = jax.jit(function)
    return warm(lambda: compiled(*arguments), 3)


def rollouts():
    rows = []
    for hidden, policies, starts in (
        ((16,), 64, 64),
        ((16,), 1, 4096),
        ((64, 64), 16, 64),
        ((64, 64), 1, 1024),
    ):
        ours, *arguments = job(jaxctl.MLPPolicy(hidden=hidden), policies, starts)
        (cost, own), (plain, peer) = timed(ours, *arguments), timed(plain_means, *arguments)
        require_agreement("the mean cost", cost, plain, 0.01)
        rates = (f"{policies * starts * HORIZON / time / 1e6:.1f}" for time in (own, peer))
        rows.append(
            [" x ".join(map(str, hidden)), policies, f"{starts:,}", *rates, f"{peer / own:.1f}"]
        )
    header = ["Hidden units", "Networks", "Starts", "jaxctl", "plain `vmap(scan)`", "Ratio"]
    show("Million steps a second, on the swing-up", header, rows)


def gradients():
    rows = []
    for name, policy in {"linear": jaxctl.LinearPolicy(), "16 units": jaxctl.MLPPolicy()}.items():
        ours, *arguments = job(policy, 1, 1024)
        _, forward = timed(ours, *arguments)
        (slope, own), (plain, peer) = (timed(jax.grad(f), *arguments) for f in (ours, plain_means))
        lengths = (
            np.linalg.norm(jax.flatten_util.ravel_pytree(each)[0]) for each in (slope, plain)
        )
        require_agreement("the gradient's length", *lengths, 0.02)
        rows.append([name, f"{1e3 * own:.1f}", f"{own / forward:.1f}", f"{peer / own:.1f}"])
    header = ["Policy", "Gradient (ms)", "x the rollout's time", "x the speed of plain `grad`"]
    show("The gradient of 1,024 episodes of 500 steps", header, rows)


if __name__ == "__main__":
    jaxctl.setup()
    rollouts()
    gradients()
