"""Files that a released jaxctl saved. They are never regenerated: a later one must open them."""

import numpy as np
import pytest
from conftest import ROOT

import jaxctl
from jaxctl.results import plots

FORMAT_1 = ROOT / "tests/fixtures/format1"


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("histograms", (45, 55)),
        ("sweep", (35, 39)),
        ("tabular", (900, 1000)),
        ("elman", (150, 200)),
    ],
)
def test_a_result_opens_draws_and_its_policy_still_works(name, steps, tmp_path):
    result = jaxctl.load(FORMAT_1 / name)
    plots.draw(result, tmp_path)
    drawn = {path.name for path in tmp_path.glob("*.png")}
    assert drawn == {*result.summary["figures"], "episodes.png"}
    plant, policy, horizon = jaxctl.load_policy(FORMAT_1 / name)
    episodes = jaxctl.evaluate(plant, policy, jaxctl.draw_starts(plant, 1000), horizon)
    assert steps[0] <= np.asarray(episodes.steps).mean() <= steps[1]
