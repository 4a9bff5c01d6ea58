"""Time to a good controller with gymnax's environments: by evosax, and by rejax's PPO."""

import functools
import time

import gymnax
import jax
import jax.numpy as jnp
from flax import struct
from gymnax.environments import environment, spaces

_HIDDEN, _POPULATION, _STARTS, _UPDATES = 12, 64, 4, 10


@struct.dataclass
class PoleState(environment.EnvState):
    x: jax.Array


class SwingUp(environment.Environment):
    """EvoJAX's task, with its easy starts."""

    default_params = environment.EnvParams(max_steps_in_episode=1000)

    def reset_env(self, key, params):
        state = PoleState(0, jnp.array([0, 0, jnp.pi, 0]) + 0.2 * jax.random.normal(key, (4,)))
        return self.get_obs(state), state

    def step_env(self, key, state, action, params):
        (_, v, t, w), force = state.x, 10 * jnp.clip(action.squeeze(), -1, 1)
        s, c = jnp.sin(t), jnp.cos(t)
        cart = (-0.6 * w**2 * s + 14.73 * s * c + 4 * force - 0.4 * v) / (4 - 1.5 * c**2)
        pole = (-0.9 * w**2 * s * c + 58.92 * s + 6 * (force - 0.1 * v) * c) / (2.4 - 0.9 * c**2)
        x = state.x + 0.01 * jnp.array([v, cart, w, pole])
        state, reward = (
            PoleState(state.time + 1, x),
            (jnp.cos(x[2]) + 1) / 2 * jnp.cos(x[0] * jnp.pi / 4.8),
        )
        return self.get_obs(state), state, reward, jnp.abs(x[0]) > 2.4, {}

    def get_obs(self, state, params=None, key=None):
        x, v, t, w = state.x
        return jnp.array([x, v, jnp.cos(t), jnp.sin(t), w])

    def action_space(self, params=None):
        return spaces.Box(-1.0, 1.0, (1,))

    def observation_space(self, params):
        high = jnp.array([2.4, 10, 1, 1, 10])
        return spaces.Box(-high, high, (5,))


def swing_up_cost(start, inputs):
    def step(state, u):
        _, state, reward, *_ = SwingUp().step_env(None, state, u, None)
        return state, -reward

    return float(jax.lax.scan(step, PoleState(0, jnp.array(start)), jnp.array(inputs))[1].sum())


def _task(name):
    if name == "swing_up":
        return SwingUp(), SwingUp.default_params
    return gymnax.make({"pendulum": "Pendulum-v1", "acrobot": "Acrobot-v1"}[name])


def _cost(env, params, horizon, act, key):
    def step(carry, key):
        seen, state, live = carry
        seen, state, reward, done, _ = env.step_env(key, state, act(seen, key), params)
        return (seen, state, live & ~done), jnp.where(live, -reward.squeeze(), 0)

    first = (*env.reset_env(key, params), True)
    return jax.lax.scan(step, first, jax.random.split(key, horizon))[1].sum()


def _time_to(target, limit, begin, train, test, seeds):
    """For each seed, the seconds of training until `test` is within `target`; or None."""
    train, test, times = jax.jit(train), jax.jit(test), []
    for seed in seeds:
        state, spent = train(train(begin(seed))), 0.0
        state = jax.tree.map(
            lambda new, like: jnp.asarray(new, like.dtype) if hasattr(like, "dtype") else new,
            begin(seed),
            state,
        )
        while spent < limit and not (reached := test(state) <= target):
            began = time.perf_counter()
            state = jax.block_until_ready(train(state))
            spent += time.perf_counter() - began
        times.append(spent if reached else None)
    return times


def evolve(name, horizon, target, limit, seeds, algorithm):
    """The same network, population and starts as jaxctl's search has."""
    from evosax import algorithms

    env, params = _task(name)
    high, inputs = env.observation_space(params).high, env.action_space(params)
    first = (len(high) + 1) * _HIDDEN

    def act(theta, seen, key):
        seen = jnp.append(seen / high, 1)
        hidden = jnp.tanh(seen @ theta[:first].reshape(-1, _HIDDEN))
        out = jnp.clip(jnp.concatenate([seen, hidden]) @ theta[first:], -1, 1)
        return jnp.round(out + 1).astype(int) if hasattr(inputs, "n") else out[None] * inputs.high

    def mean_cost(theta, keys):
        episode = functools.partial(_cost, env, params, horizon, functools.partial(act, theta))
        return jax.vmap(episode)(keys).mean()

    zeros = jnp.zeros(first + len(high) + 1 + _HIDDEN)
    strategy = getattr(algorithms, algorithm)(population_size=_POPULATION, solution=zeros)
    settings = strategy.default_params.replace(std_init=0.5)

    def begin(seed):
        key = jax.random.key(seed)
        return strategy.init(
            key, zeros.at[:first].set(0.8 * jax.random.normal(key, (first,))), settings
        ), key

    def update(_, carry):
        key, ask, starts, tell = jax.random.split(carry[1], 4)
        thetas, state = strategy.ask(ask, carry[0], settings)
        costs = jax.vmap(mean_cost, (0, None))(thetas, jax.random.split(starts, _STARTS))
        return strategy.tell(tell, thetas, costs, state, settings)[0], key

    def test(carry):
        return mean_cost(strategy.get_mean(carry[0]), jax.random.split(jax.random.key(99), 512))

    train = functools.partial(jax.lax.fori_loop, 0, _UPDATES, update)
    return _time_to(target, limit, begin, lambda carry: train(carry), test, seeds)


def ppo(name, horizon, target, limit, seeds):
    from rejax import PPO

    env, params = _task(name)
    settings = {"num_envs": 32, "num_steps": 128, "learning_rate": 1e-3, "max_grad_norm": 0.5}
    agent = PPO.create(
        env=_WithOneDone(env), env_params=params, normalize_observations=True, **settings
    )

    def test(state):
        def cost(key):
            return _cost(env, params, horizon, agent.make_act(state), key)

        return jax.vmap(cost)(jax.random.split(jax.random.key(99), 256)).mean()

    like = jax.tree.structure(agent.init_state(jax.random.key(0)))

    def begin(seed):
        return jax.tree.leaves(agent.init_state(jax.random.key(seed)))

    def train(leaves):
        return jax.tree.leaves(
            jax.lax.fori_loop(0, 4, lambda _, s: agent.train_iteration(s), like.unflatten(leaves))
        )

    return _time_to(target, limit, begin, train, lambda leaves: test(like.unflatten(leaves)), seeds)


class _WithOneDone:
    """rejax expects gymnax's earlier `step`, which did not tell a time-out from an end."""

    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._env, name)

    def step(self, *arguments):
        seen, state, reward, terminated, truncated, info = self._env.step(*arguments)
        return seen, state, reward, terminated | truncated, info
