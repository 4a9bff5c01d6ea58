"""What drives the demo, without a browser; and the GIFs."""

import jax
import numpy as np
import pytest
from PIL import Image
from plants import Walk

import jaxctl
from jaxctl.demo import pole_run
from jaxctl.results.gif import write_gif


def table_run(**settings):
    return pole_run.LearningRun("table", pole_run.configure("table", **settings))


def test_the_pace_changes_nothing_and_the_library_agrees():
    slow, fast = table_run(), table_run()
    for _ in range(100):
        slow.advance(3)
    fast.advance(300)
    np.testing.assert_array_equal(slow.trail, fast.trail)
    assert len(slow.trail) == 301 and slow.position == fast.position and slow.position[0] > 2
    born = jaxctl.new_agents(slow.learning.plant, slow.learning.learner, 32, 0, slow.trials)
    learned = jaxctl.learn(slow.learning.plant, slow.learning.learner, born, 1000, slow.trials)
    finished = slow.position[0] - 1
    np.testing.assert_array_equal(slow.curves[0, :finished], learned.curve[0, :finished])


def test_a_push_lands_on_the_next_step_of_the_first_agent_alone():
    calm, pushed = table_run(), table_run()
    for run in (calm, pushed):
        run.advance(3)
    pushed.push(-1)
    for run in (calm, pushed):
        run.advance(1)
    gap = np.subtract(pushed.trail, calm.trail)
    np.testing.assert_allclose(gap, [[0] * 4] * 4 + [[0, 0, 0, -pole_run.PUSH]], atol=1e-6)
    np.testing.assert_array_equal(calm.agents.state.base[1:], pushed.agents.state.base[1:])


def test_a_slider_changes_the_learning_and_compiles_nothing(compiles):
    run = table_run()
    for steps in (1, 5000, 5000):
        run.advance(steps)
    compiles.clear()
    run.retune(pole_run.configure("table", learning_rate=1e-30, discount=0.5))
    before = jax.device_get(run.agents.state.base)
    run.advance(7000)
    assert compiles == [] and np.allclose(run.agents.state.base, before, atol=1e-6) and before.any()


def test_a_saved_network_plays_back_as_it_evaluates(tmp_path):
    run = pole_run.LearningRun("Elman", pole_run.configure("Elman", success_steps=200))
    run.advance(20_000)
    saved = run.save(tmp_path)
    assert saved.summary["steps"]["live"] == np.sum(run.agents.live_steps)
    np.testing.assert_array_equal(
        saved.arrays["weights_input_weights"], run.agents.state.weights["input_weights"]
    )
    playing = pole_run.SavedRun(tmp_path)
    plant, policy, _ = jaxctl.load_policy(tmp_path)
    paths = jaxctl.trajectories(plant, policy, [playing.trail[0]], 40)
    playing.advance(steps := int(paths.episodes.steps[0]))
    np.testing.assert_allclose(playing.trail, paths.states[0, : steps + 1], atol=1e-4)


@pytest.mark.parametrize(
    "plant", [jaxctl.MountainCar(), jaxctl.CartPole(), jaxctl.Pendulum(), jaxctl.Acrobot(), Walk()]
)
def test_every_plant_moves_in_its_gif(plant, tmp_path):
    with (tmp_path / "a.gif").open("wb") as file:
        write_gif(file, plant, np.linspace(*plant.bounds_rows, 9) * 0.7)
    with Image.open(tmp_path / "a.gif") as gif:
        first = np.array(gif.convert("L"), int)
        gif.seek(gif.n_frames - 1)
        # Below the step counter.
        assert np.sum(np.abs(np.array(gif.convert("L")) - first)[30:] > 50) > 100


def test_animate_draws_a_saved_policy_and_replaces_nothing(command, refused, tmp_path):
    command("histograms", "--restarts", 4, "--out", "run", "--no-plots")
    (tmp_path / "start.csv").write_text("-0.5,0\n")
    steps = int(command("evaluate", "run", "--starts", "start.csv")[1].split(",")[-2])
    assert command("animate", "run", "--starts", "start.csv")[0] == 0
    with Image.open("run/policy.gif") as gif:
        assert gif.n_frames == steps + 1
    assert "exists" in refused("animate", "run")
    assert command("animate", "run", "--overwrite", "--horizon", 5)[0] == 0
