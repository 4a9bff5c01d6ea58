"""Files that a released jaxctl saved. They are never regenerated: a later one must open them."""

import numpy as np
import pytest
from conftest import ROOT

import jaxctl
from jaxctl.experiments.runner import FolderCheckpoints
from jaxctl.results import plots
from jaxctl.results.result import read_arrays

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
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(result.summary["figures"])
    plant, policy, horizon = jaxctl.load_policy(FORMAT_1 / name)
    episodes = jaxctl.evaluate(plant, policy, jaxctl.draw_starts(plant, 1000), horizon)
    assert steps[0] <= np.asarray(episodes.steps).mean() <= steps[1]


@pytest.mark.parametrize(
    ("name", "flags", "earlier"),
    [
        ("sweep", [FORMAT_1 / "sweep.toml"], lambda arrays: arrays["curve_cost"][..., :5]),
        (
            "tabular",
            ["--restarts", 2, "--success-steps", 1000, "--map-restarts", 0, "--max-trials", 200],
            lambda arrays: arrays["trial_steps"][:, :10],
        ),
    ],
)
def test_a_checkpoint_resumes(name, flags, earlier, command, monkeypatch):
    saved = read_arrays(FORMAT_1 / f"{name}-checkpoint.npz")
    monkeypatch.setattr(
        FolderCheckpoints, "read", lambda _, part: None if "restarts" in part else saved
    )
    # Another seed, so that only the checkpoint can explain a match.
    assert command(name, *flags, "--seed", 9, "--out", "run", "--no-plots")[0] == 0
    resumed = jaxctl.load("run")
    assert resumed.summary["resumed_restarts"] > 0
    np.testing.assert_array_equal(
        earlier(resumed.arrays), earlier(jaxctl.load(FORMAT_1 / name).arrays)
    )
