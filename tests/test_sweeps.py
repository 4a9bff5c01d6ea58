import csv
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import gymnasium
import numpy as np
import pytest
import reference
from conftest import ROOT
from plants import Walk

import jaxctl
from jaxctl.engine import driver
from jaxctl.results.folder import FolderStore
from jaxctl.sweeps.sweep_file import named_axes, read_sweep

CAR, ENERGY = jaxctl.MountainCar(), jaxctl.EnergyPolicy((0, 0))
STARTS = jaxctl.region_starts(5)
SMALL = {
    "policy": ENERGY,
    "iterations": 20,
    "starts": STARTS,
    "validation_starts": 32,
    "test_starts": 200,
}
GRID = {"plant.force": [0.001, 0.0015, 0.002], "learner.gain": [0.04, 0.08]}
CAR_FILE = """
plant = "mountain_car"
restarts = 3
horizon = 200
iterations = 10
validation_starts = 8
test_starts = 16
"""


def assert_same_arrays(one, other):
    assert one.arrays.keys() == other.arrays.keys()
    for name in one.arrays:
        np.testing.assert_array_equal(one.arrays[name], other.arrays[name], name)


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    return jaxctl.sweep(CAR, jaxctl.energy_qsgd(), GRID, 6, out=folder, **SMALL), folder


def test_each_setting_is_the_plain_search_at_that_setting(grid):
    arrays = grid[0].arrays
    assert arrays["test_cost"].shape == (3, 2, 6)
    objective = jaxctl.rollout_cost(CAR.replace(force=0.0015), ENERGY, STARTS, 500)
    learner, marks = jaxctl.energy_qsgd(gain=0.04), np.arange(0, 21, 2)
    history = np.asarray(jaxctl.search(objective, learner, 6, 20, record=marks).history)
    kept = history[np.arange(6), arrays["kept_iteration"][1, 0] // 2]
    np.testing.assert_allclose(arrays["theta_0"][1, 0], kept, rtol=1e-3)
    assert np.all(arrays["validation_cost"] == arrays["curve_cost"].min(-1))
    assert np.all(np.diff(arrays["median"][..., 0], axis=0) < -2)


def test_the_saved_policy_is_chosen_on_validation_and_drives_the_reference_car(grid):
    result, folder = grid
    assert jaxctl.load_policy(folder).plant.force == 0.002
    plant, policy, horizon = jaxctl.load_policy(folder, where={"plant.force": 0.001})
    assert (plant.force, horizon) == (0.001, 500)
    gain = result.arrays["rank"][0].argmin()
    restart = np.flatnonzero((result.arrays["theta_0"][0, gain] == policy.theta).all(1))[0]
    validated = result.arrays["validation_cost"][0, gain]
    assert validated[restart] == validated.min()
    starts = np.random.default_rng(0).uniform(*CAR.bounds, (2000, 2))
    theirs = reference.car_steps(reference.energy(policy.theta), starts).mean()
    assert result.arrays["test_cost"][0, gain, restart] == pytest.approx(theirs, rel=0.1)


def test_the_table_and_the_dataset_are_labelled(grid):
    result, folder = grid
    rows = list(csv.DictReader((folder / "restarts.csv").open()))
    row, dataset = rows[2 * 6 + 6 + 4], jaxctl.load(folder).to_xarray()
    assert len(rows) == 36 and (row["plant.force"], row["learner.gain"], row["restart"]) == (
        "0.0015",
        "0.08",
        "4",
    )
    picked = dataset.test_cost.sel({"plant.force": 0.0015, "learner.gain": 0.08, "restart": 4})
    assert np.float32(row["test_cost"]) == picked == result.arrays["test_cost"][1, 1, 4]


def test_plot_redraws_every_figure(grid, command):
    figures = sorted(grid[1].glob("*.png"))
    assert [figure.stem for figure in figures] == ["curves", "episodes", "heat_maps", "profiles"]
    for figure in figures:
        figure.unlink()
    assert command("plot", grid[1])[0] == 0 and all(figure.exists() for figure in figures)


def test_other_real_values_compile_nothing(grid, compiles):
    axes = {name: [1.1 * value for value in values] for name, values in GRID.items()}
    jaxctl.sweep(CAR.replace(gravity=0.002), jaxctl.energy_qsgd(), axes, 6, seed=5, **SMALL)
    assert compiles == []


def test_restarts_are_paired_and_the_same_in_any_chunks(grid, monkeypatch):
    monkeypatch.setattr(driver, "_CHUNK_BYTES", 2**12)
    # The paper's car never reads `track_end`.
    axes = GRID | {"plant.track_end": [0.6, 0.7, 0.8]}
    costs = jaxctl.sweep(CAR, jaxctl.energy_qsgd(), axes, 9, **SMALL).arrays["curve_cost"]
    assert np.all(costs[:, :, :1] == costs)
    fewer = jaxctl.sweep(CAR, jaxctl.energy_qsgd(), axes, 2, **SMALL).arrays["curve_cost"]
    np.testing.assert_array_equal(fewer, costs[:, :, :, :2])


def test_a_swept_mass_changes_the_total_mass_and_shapes_are_grouped(tmp_path):
    masses = [0.1, 20.0]
    axes = {"plant.pole_mass": masses, "learner.symmetric": [False, True]}
    learner = jaxctl.TabularQ.paper(jaxctl.BOXES, learning_rate=0.0)
    options = {"horizon": 100, "iterations": 100, "out": tmp_path, "plots": False}
    result = jaxctl.sweep(jaxctl.CartPole(start_spread=0.0), learner, axes, 2, **options)
    assert result.summary["axes"]["learner.symmetric"] == ["false", "true"]
    for mass, steps in zip(masses, result.arrays["test_steps"], strict=True):
        # A table of zeros always pushes right.
        env = gymnasium.make("CartPole-v1").unwrapped
        env.reset()
        env.state, env.kinematics_integrator = np.zeros(4), "semi-implicit"
        env.masspole, env.total_mass, env.polemass_length = mass, 1 + mass, mass / 2
        assert np.all(steps == next(n for n in range(1, 100) if env.step(1)[2]))
    assert len(np.unique(result.arrays["test_steps"])) == 2
    assert np.all((result.arrays["live_steps"] >= 100) & (result.arrays["live_steps"] < 132))
    assert jaxctl.load_policy(tmp_path, where={"learner.symmetric": True}).policy.theta.shape == (
        162,
        2,
    )


def test_a_diverged_restart_ranks_last_and_has_no_policy(tmp_path):
    axes = {"plant.pace": [0.5, 1e30]}
    result = jaxctl.sweep(
        Walk(), jaxctl.QSGD.paper(), axes, 3, horizon=5, iterations=10, out=tmp_path
    )
    assert result.arrays["diverged"].tolist() == [[False] * 3, [True] * 3]
    assert np.isnan(result.arrays["test_cost"][1]).all() and result.arrays["rank"].tolist() == [
        0,
        1,
    ]
    with pytest.raises(jaxctl.InputError, match="diverged"):
        jaxctl.load_policy(tmp_path, Walk, where={"plant.pace": 1e30})


def test_a_users_labels_stay_text(tmp_path):
    class Named(Walk):
        tag: str = jaxctl.static(default="")

    tags = ["=1+1", r"$\nonsense$"]
    jaxctl.sweep(
        Named(),
        axes={"plant.tag": tags},
        restarts=1,
        horizon=2,
        iterations=1,
        out=tmp_path,
        dtype="float64",
    )
    assert [row[0] for row in csv.reader((tmp_path / "restarts.csv").open())][1:] == [
        "'=1+1",
        tags[1],
    ]
    assert jaxctl.load(tmp_path).arrays["test_cost"].dtype == np.float64


def test_a_file_as_windows_saves_it_gives_the_same_result(command, tmp_path):
    (tmp_path / "starts.csv").write_text("velocity;position\n0,01;-0,5\n0;0,1\n")
    clean = CAR_FILE + 'starts = "starts.csv"\n[axes]\n"plant.max_speed" = [0.07, 0.08, 0.09]\n'
    messy = CAR_FILE.replace("test_starts", "Test-Starts").replace("mountain_car", "MountainCar")
    messy += "starts = '.\\starts.csv'\n\n[Axes]\n"
    messy += "Plant.Max_Speed = {from = 0.07, to = 0.09, count = 3}\n"
    (tmp_path / "clean.toml").write_text(clean)
    (tmp_path / "messy.toml").write_text(messy, encoding="utf-8-sig", newline="\r\n")
    for name in ("clean", "messy"):
        assert command("sweep", f"{name}.toml", "--out", "run", "--no-plots")[0] == 0
    assert jaxctl.load("run").arrays["train_starts"].tolist() == [[-0.5, 0.01], [0.1, 0]]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("horizen = 3", "did you mean horizon"),
        ("seed = -1", "seed must be"),
        ("starts = 2.5", "starts must be a whole number"),
        ("starts = 'missing.csv'", "cannot read"),
        ("metric = 'reward'", "there are: cost, steps"),
        ("learner = 'tabluar'", "did you mean tabular"),
        ("learner = 'pendulum'", "there are: "),
        ("learner.scale = [[1], [1, 2]]", "differ in length"),
        ("policy = {name = 'energy', theta = [nan, 0]}", "policy.theta holds NaN"),
        ("starts = [[0, 0]]\naxes.starts = [1, 2]", "no effect"),
        ("learner.gain = 1\naxes.learner = ['tabular', 'elman']", "would discard"),
        ("metric = 'steps'\naxes.plant = ['acrobot', 'cart_pole']", "cannot rank"),
        ("learner = 'nowhere.py:Thing'", "no file"),
        ("policy = 'polynomial'", "needs a value"),
        ("policy = {name = 'energy', theta = [1, 2, 3]}", "theta of length 2"),
        ("policy.cells = [2, 2, 2]", "2 axes"),
        ("learner.gian = 1", "did you mean gain"),
        ("learner.gain = '0,5'", "without quotes"),
        ("learner.gain = -1", "learner.gain must be at least 0"),
        ("learner.gain = 0,5", "line 8"),
        ("axes.plant.gravty = [1]", "did you mean plant.gravity"),
        ("axes.plant.gravity = [0.0025, nan]", "value 2 of plant.gravity must be a number"),
        ("axes.plant.gravity = [inf]", "value 1 of plant.gravity must be at most"),
        ("axes.plant.gravity = [1, 1.0]", "twice"),
        ("axes.plant.gravity = [1, true]", "must be a number"),
        ("axes.plant.gravity = [1, 'none']", "must be a number"),
        ("axes.plant.gravity = []", "needs a list"),
        ("axes.plant.gravity = {from = 0, to = 1, count = 3, log = true}", "above 0"),
        ("axes.horizon = {from = 1, to = 1000, count = 1000}", "more than 256"),
        ("axes.learner.variant = [1, 4]", "value 2 of learner.variant must be one of"),
        ("learner = 'tabular'\naxes.policy.cells = [1, 2]", "Q-learner"),
        ("learner = 'tabular'\naxes.learner.discount = [0.5, 1.5]", "value 2 of learner.discount"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(more, words, refused, tmp_path):
    (tmp_path / "bad.toml").write_text(CAR_FILE + more)
    assert words in refused("sweep", "bad.toml")
    assert not (tmp_path / "results").exists()


def test_nan_gravity_is_refused_in_the_library_too():
    with pytest.raises(jaxctl.InputError, match=r"CartPole\.gravity must be a number"):
        jaxctl.sweep(jaxctl.CartPole(gravity=np.nan), "tabular")


def test_changed_code_is_a_different_run(tmp_path):
    def run(charge):
        charges = np.full(300, charge)
        kind = type("Mine", (Walk,), {"cost": lambda self, x, u, x_next: (charges + 0 * u[0])[7]})
        return jaxctl.sweep(kind(), restarts=1, horizon=2, iterations=1, out=tmp_path, plots=False)

    assert run(1.0).arrays["test_cost"] == 2
    with pytest.raises(jaxctl.InputError, match="different run"):
        run(3.0)


@pytest.mark.parametrize("learner", ["qsgd", "tabular"])
def test_a_full_disk_loses_nothing(learner, command, tmp_path, monkeypatch, saving_always):
    text = CAR_FILE.replace("= 10", "= 10" if learner == "qsgd" else "= 5000")
    (tmp_path / "a.toml").write_text(
        f"{text}learner = '{learner}'\naxes.plant.force = [0.001, 0.002]"
    )
    run = ["sweep", "a.toml", "--no-plots", "--out"]
    assert command(*run, "whole")[0] == 0
    write, room = FolderStore.write, iter(range(7))

    def until_full(self, name, arrays):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")
        write(self, name, arrays)

    with monkeypatch.context() as patch:
        patch.setattr(FolderStore, "write", until_full)
        status, _, message = command(*run, "cut")
    assert status == 1 and "No space left" in message
    assert command(*run, "cut")[0] == 0 and jaxctl.load("cut").summary["resumed_restarts"] == 6
    assert_same_arrays(jaxctl.load("cut"), jaxctl.load("whole"))


def start(tmp_path, *arguments, **env):
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "XLA_FLAGS": ""} | env
    command = [sys.executable, "-m", "jaxctl", "sweep", "--no-plots", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A child of a background job would inherit a deaf ear to Ctrl-C.
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return subprocess.Popen(command, cwd=tmp_path, env=env, text=True, **pipes)
    finally:
        signal.signal(signal.SIGINT, previous)


def finish(process):
    try:
        message = process.communicate(timeout=100)[1]
    finally:
        process.kill()
    return process.returncode, message


@pytest.mark.lengthy
def test_a_users_plant_survives_ctrl_c_and_kill(tmp_path, refused):
    def saved_iteration():
        for saved in tmp_path.glob("run/.unfinished-*/group0-*progress*.npz"):
            with np.load(saved) as arrays:
                return arrays[".training.position"].max()
        return 0

    shutil.copy(ROOT / "examples/boat.py", tmp_path)
    (tmp_path / "endless.toml").write_text('plant = "boat.py:Boat"\niterations = 100_000_000')
    (tmp_path / "rival.toml").write_text(CAR_FILE)
    for stop, status in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        before, deadline = saved_iteration(), time.monotonic() + 100
        running = start(tmp_path, "endless.toml", "--out", "run", "--restarts", 2)
        try:
            while saved_iteration() == before and running.poll() is None:
                assert time.monotonic() < deadline
                time.sleep(0.1)
            assert "another run" in refused("sweep", "rival.toml", "--out", "run", "--overwrite")
        finally:
            running.send_signal(stop)
        assert finish(running)[0] == status and saved_iteration() > before
    assert "unfinished" in refused("sweep", "rival.toml", "--out", "run")


@pytest.mark.lengthy
def test_two_unequal_processes_give_what_one_does(tmp_path, command):
    (tmp_path / "a.toml").write_text(
        CAR_FILE + "axes.plant.force = {from = 0.001, to = 0.002, count = 7}"
    )
    assert command("sweep", "a.toml", "--out", "one", "--no-plots")[0] == 0

    def pair(*flags):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        shared = ["a.toml", "--out", "two", "--coordinator", address, "--processes", 2, *flags]
        return list(
            map(
                finish,
                [
                    start(
                        tmp_path, *shared, "--process", rank, JAX_NUM_CPU_DEVICES=str(1 + 2 * rank)
                    )
                    for rank in range(2)
                ],
            )
        )

    ends = pair()
    assert [status for status, _ in ends] == [0, 0], ends
    assert_same_arrays(jaxctl.load("one"), jaxctl.load("two"))
    assert all(status == 2 and "different run" in message for status, message in pair("--seed", 1))


def test_settings_that_all_fail_are_ranked_by_their_steps():
    learner, axes = jaxctl.TabularQ.paper(jaxctl.BOXES), {"learner.learning_rate": [0, 0.2]}
    arrays = jaxctl.sweep(
        jaxctl.CartPole(), learner, axes, 4, iterations=300, horizon=50_000
    ).arrays
    assert np.all(arrays["validation_cost"] == 1) and arrays["rank"].tolist() == [1, 0]


def test_an_axis_of_whole_parts_builds_on_the_files_table(tmp_path):
    text = "plant = 'acrobot'\nlearner = {name = 'tabular', discount = 0.5}\n"
    (tmp_path / "a.toml").write_text(text + "axes.learner = ['tabular', 'elman']")
    study, axes, _ = read_sweep(tmp_path / "a.toml")
    assert [learner.discount for learner in axes["learner"]] == [0.5, jaxctl.ElmanQ().discount]
    assert named_axes(study, {"learner": ["tabular", "elman"]}) == axes
