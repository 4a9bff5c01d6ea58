"""States and inputs against time: from the library, from a run, and from a saved folder."""

import io
import shutil
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROOT
from flax import linen as nn
from plants import Walk

import jaxctl
from jaxctl.results.plots import episodes

SWEEP = {"restarts": 2, "horizon": 5, "iterations": 2, "validation_starts": 8, "test_starts": 8}


def test_the_lines_are_the_episodes_and_end_where_they_do():
    policy, starts = jaxctl.EnergyPolicy((1, 0)), [[0.4, 0.03], [-0.5, 0.0]]
    paths = jaxctl.trajectories("mountain_car", policy, starts, 30)
    figure = jaxctl.plot_episodes("mountain_car", policy, starts, 30)
    position, velocity, inputs = figure.axes
    assert paths.episodes.steps.tolist() == [4, 30]
    for number, steps in enumerate([4, 30]):
        drawn = [panel.lines[number].get_ydata() for panel in (position, velocity)]
        np.testing.assert_array_equal(np.transpose(drawn), paths.states[number, : steps + 1])
        np.testing.assert_array_equal(
            inputs.lines[number].get_ydata()[:-1], paths.inputs[number, :steps]
        )
    assert [line.get_marker() for line in position.lines] == ["o", "None"]
    assert [line.get_ydata()[0] for line in inputs.lines[2:]] == [-1, 1]
    assert figure.legends[0].get_texts()[0].get_text() == "cost 4 in 4 steps"


def test_each_component_of_an_input_has_a_panel_and_a_seed_decides_the_noise():
    def drawn(seed):
        figure = jaxctl.plot_episodes(
            jaxctl.Delayed(Walk(), 2), "linear", np.zeros((1, 2)), 5, seed
        )
        assert [panel.get_ylabel() for panel in figure.axes] == ["x0", "x1", "input 0", "input 1"]
        return figure.axes[0].lines[0].get_ydata().tolist()

    assert drawn(1) == drawn(1) != drawn(2)


class Push(NamedTuple):
    rudder: float
    main_engine: float


class Runaway(jaxctl.Plant):
    """It overflows, has too many variables to draw, and a name that is not a valid formula."""

    bounds = {r"$\oops$": -np.ones(30)}, {r"$\oops$": np.ones(30)}
    actions = jaxctl.Box(Push(-1.0, 0.0), Push(1.0, 2.0))

    def step(self, x, u):
        return {name: 1e20 * value for name, value in x.items()}

    def cost(self, x, u, x_next):
        return 1.0


def test_an_awkward_plant_is_still_drawn(monkeypatch):
    monkeypatch.setattr(episodes, "_MOST_STATES", 2)
    figure = jaxctl.plot_episodes(Runaway(), "linear", 2, 5)
    figure.savefig(io.BytesIO())
    assert figure.get_suptitle().endswith("4 of 32 states and inputs")
    assert figure.axes[-1].get_ylabel() == "main engine"
    assert figure.legends[0].get_texts()[0].get_text() == "diverged in 2 steps"


@pytest.mark.parametrize(
    ("starts", "cause"), [(0, "starts"), (2.5, "starts"), ([[1, 2, 3]], "shape")]
)
def test_bad_starts_are_refused(starts, cause):
    with pytest.raises(jaxctl.InputError, match=cause):
        jaxctl.plot_episodes("pendulum", "linear", starts)


def test_a_released_folder_gains_the_figure(command, tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/format1/sweep", tmp_path / "run")
    status, out, err = command("plot", "run")
    assert (status, err) == (0, "") and "episodes.png" in out
    assert (tmp_path / "run/episodes.png").exists()


class Network(jaxctl.Policy):
    module: nn.Module = nn.Dense(1)

    def initial_theta(self, plant, key):
        return self.module.init(key, jnp.zeros(2))

    def act(self, observation):
        return self.module.apply(self.theta, jnp.stack(observation))


LAYERS = nn.Sequential((nn.tanh, nn.Dense(1)))
LATER = """
import test_episode_plots as earlier
class Network(earlier.Network):
    module = earlier.LAYERS
"""


@pytest.mark.filterwarnings("ignore:No policy reached the goal")
def test_a_run_draws_its_own_classes_and_later_needs_them_named(command, capsys, tmp_path):
    figure = tmp_path / "run/episodes.png"
    # No folder can hold this module, so only the run's own instance can act.
    result = jaxctl.sweep("mountain_car", policy=Network(module=LAYERS), out="run", **SWEEP)
    assert figure.exists() and figure.name in result.summary["figures"], capsys.readouterr().err
    first = figure.read_bytes()
    figure.unlink()
    status, out, err = command("plot", "run")
    assert status == 0 and "curves.png" in out and figure.name not in out and not figure.exists()
    assert "add --classes FILE.py:Network" in err
    (tmp_path / "mine.py").write_text(LATER)
    command("plot", "run", "--classes", "mine.py:Network")
    assert figure.read_bytes() == first
