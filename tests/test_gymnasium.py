import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from plants import Walk

import jaxctl
from jaxctl.adapters.gymnasium import Agent, PlantEnv, PlantVectorEnv

TWINS = {
    "Acrobot-v1": jaxctl.Acrobot(),
    "Pendulum-v1": jaxctl.Pendulum(),
    "CartPole-v1": jaxctl.CartPole("gymnasium"),
    "MountainCar-v0": jaxctl.MountainCar("gymnasium"),
}


@jax.jit
def outcome(plant, row, u):
    x = plant.to_state(row)
    after = plant.step(x, u)
    return plant.observe(after), plant.cost(x, u, after), plant.done(after)


@pytest.mark.parametrize("name", ["Acrobot-v1", "Pendulum-v1"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 2e-6), (np.float32, 2e-3)])
@given(seed=st.integers(0, 2**31))
def test_each_step_matches_gymnasium_from_anywhere(name, dtype, tolerance, seed):
    plant, env, rng = TWINS[name], gymnasium.make(name).unwrapped, np.random.default_rng(seed)
    # At the corner speeds one Runge-Kutta step is wild, and magnifies float32's rounding.
    reach = 1 if dtype == np.float64 else 0.5
    env.reset(seed=seed)
    env.action_space.seed(seed)
    for _ in range(10):
        env.state = reach * rng.uniform(*plant.bounds)
        action, row = env.action_space.sample(), env.state.astype(dtype)
        action = 1.5 * action if name == "Pendulum-v1" else action
        u = dtype(action[0] if name == "Pendulum-v1" else plant.actions[action])
        with jax.enable_x64(dtype == np.float64):
            seen, cost, done = jax.device_get(outcome(plant, row, u))
        observation, reward, terminated, *_ = env.step(action)
        np.testing.assert_allclose(seen, observation, atol=tolerance)
        assert (cost, done) == (pytest.approx(-reward, abs=tolerance), terminated)


@pytest.mark.parametrize("name", TWINS)
def test_a_policy_does_the_same_in_the_real_environment(name):
    plant, env = TWINS[name], gymnasium.make(name, max_episode_steps=25)
    shape = jaxctl.LinearPolicy(cells=2).for_plant(plant).theta.shape
    policy = jaxctl.LinearPolicy(np.random.default_rng(0).normal(0, 2, shape), cells=2)
    agent = Agent(plant, policy)
    observation, _ = env.reset(seed=0)
    paths = jaxctl.trajectories(plant, policy, np.float32([env.unwrapped.state]), 25)
    over, steps = False, 0
    while not over:
        observation, _, terminated, truncated, _ = env.step(agent(observation))
        over, steps = terminated or truncated, steps + 1
    assert steps == paths.episodes.steps[0]
    np.testing.assert_allclose(
        plant.observe(plant.to_state(paths.states[0, -1])), observation, atol=1e-3
    )


def test_an_agent_without_velocities_takes_the_whole_state_and_remembers():
    pole, learner = jaxctl.CartPole("gymnasium", velocities=False), jaxctl.ElmanQ()
    weights = learner.for_plant(pole).network.init(jax.random.key(3), np.float32)
    policy = learner.policy(pole, jax.tree.map(lambda leaf: 8 * leaf, weights))
    paths = jaxctl.trajectories(pole, policy, [[0.01, 0, 0.02, 0]], 8)
    agent, pushes = Agent(pole, policy), (np.asarray(paths.inputs[0]) > 0).tolist()
    for _ in range(2):
        agent.reset()
        assert [agent(state) for state in paths.states[0, :-1]] == pushes


@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize("plant", [*TWINS.values(), Walk()], ids=lambda plant: type(plant).__name__)
def test_check_env_passes(plant):
    check_env(PlantEnv(plant), skip_render_check=True)


class Count(jaxctl.Plant):
    bounds, actions = (0.0, 3.0), (0.0, 1.0)

    def reset(self, key):
        return 0.0

    def step(self, x, u):
        return x + u

    def cost(self, x, u, x_next):
        return 1 + x

    def done(self, x):
        return x >= 3


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_vector_environment_resets_as_gymnasiums_own_does(mode):
    ours = PlantVectorEnv(Count(), 4, horizon=5, autoreset_mode=mode)
    limited = [lambda: gymnasium.wrappers.TimeLimit(PlantEnv(Count(), 100), 5)] * 4
    theirs = gymnasium.vector.SyncVectorEnv(limited, autoreset_mode=mode)
    np.testing.assert_array_equal(ours.reset(seed=0)[0], theirs.reset(seed=0)[0])
    ends = np.zeros(2)
    for actions in np.random.default_rng(0).integers(2, size=(40, 4)):
        mine, other = ours.step(actions), theirs.step(actions)
        np.testing.assert_equal(mine[:4], other[:4])
        np.testing.assert_equal(*(list(info.get("final_obs", [])) for info in (mine[4], other[4])))
        ends += mine[2].sum(), (mine[3] & ~mine[2]).sum()
    assert np.all(ends > 3)


def test_lanes_differ_and_a_mask_resets_only_its_own():
    env = PlantVectorEnv(Walk(), 3)
    first = env.reset(seed=1)[0]
    assert len(np.unique(first)) == first.size
    again = env.reset(options={"reset_mask": np.array([True, False, False])})[0]
    assert (again == first).all(1).tolist() == [False, True, True]


@pytest.mark.parametrize("action", [2, -1, 0.5, [0, 1]])
def test_an_action_outside_the_space_is_refused(action):
    env = PlantEnv(Count())
    env.reset(seed=0)
    with pytest.raises(jaxctl.InputError, match="Discrete"):
        env.step(action)


def test_reset_takes_a_state_and_refuses_other_options():
    env = PlantEnv(Count())
    assert env.reset(options={"state": 2})[0] == 2 and env.step(1)[2]
    with pytest.raises(jaxctl.InputError, match="did you mean state"):
        env.reset(options={"start": 2})


def test_a_registered_plant_keeps_gymnasiums_limits_and_arguments():
    entry_points = {"entry_point": PlantEnv, "vector_entry_point": PlantVectorEnv}
    gymnasium.register(
        "Rod-v0", **entry_points, max_episode_steps=600, kwargs={"plant": "pendulum"}
    )
    one, many = gymnasium.make("Rod-v0", render_mode=None), gymnasium.make_vec("Rod-v0", 2)
    for env in (one, many):
        env.reset(seed=0)
        ends = [np.all(env.step(env.action_space.sample())[3]) for _ in range(600)]
        assert np.flatnonzero(ends).tolist() == [599]


@pytest.mark.parametrize("name", TWINS)
def test_observations_lie_in_a_finite_space_that_wrappers_can_use(name):
    env = gymnasium.wrappers.RescaleObservation(
        PlantEnv(TWINS[name]), np.float32(-1), np.float32(1)
    )
    assert gymnasium.wrappers.DiscretizeObservation(PlantEnv(TWINS[name]), 3).reset(seed=0)[0] >= 0
    env.action_space.seed(0)
    seen, over = [env.reset(seed=0)[0]], False
    while not over:
        observation, _, *ends, _ = env.step(env.action_space.sample())
        seen, over = [*seen, observation], any(ends)
    assert np.abs(seen).max() <= 1 + 1e-6


def test_the_gymnasium_cart_pole_starts_as_widely_as_gymnasiums():
    assert np.abs(jaxctl.draw_starts(TWINS["CartPole-v1"], 999)).max() == pytest.approx(
        0.05, rel=0.01
    )


def test_environments_can_be_forked(python):
    program = """if True:
        import gymnasium, numpy
        from jaxctl.adapters.gymnasium import PlantEnv
        env = gymnasium.vector.AsyncVectorEnv([lambda: PlantEnv("pendulum")] * 2, context="fork")
        env.reset(seed=0)
        print(env.step(numpy.zeros((2, 1)))[1].max() < 0)
        env.close()
    """
    assert python("-c", program) == "True\n"
