import numpy as np
import pytest
from PIL import Image
from plants import Walk

import jaxctl
from jaxctl.results.gif import write_gif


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
