import io

import numpy as np
import pytest
import reference

import jaxctl

QUICK = ("--success-steps", 5000, "--out", "run")


def evaluate(command, *flags):
    starts = np.random.default_rng(0).uniform(-0.01, 0.01, (5, 4))
    np.savetxt("starts.csv", [*starts, [0, 0, 0.2, 3]], delimiter=",")
    status, out, _ = command("evaluate", "run", "--starts", "starts.csv", *flags)
    assert status == 0 and out.startswith("position,velocity,angle,angular_velocity,steps,done\n")
    return np.loadtxt(io.StringIO(out), delimiter=",", skiprows=1)[:, 4:]


def lasts_in_the_reference(q):
    state = np.array([0.003, -0.002, 0.001, 0.004])
    for _ in range(1000):
        left, right = q[reference.box(state)]
        state, failed = reference.pole_step(state, 10 if right >= left else -10)
        if failed:
            return False
    return True


@pytest.mark.slow
def test_tabular_saves_tables_that_balance_the_reference_plant(command, tmp_path):
    status, out, _ = command("tabular", "--restarts", 40, "--map-restarts", 3, *QUICK)
    summary, arrays = jaxctl.load("run")
    assert status == 0 and "a discount over 0.5" in out
    assert arrays["q"].shape == (40, 162, 2) and arrays["map_trials_to_success"].shape == (6, 6, 3)
    assert np.all(arrays["trials_to_success"] > 0) and np.mean(arrays["best_steps"] == 5000) > 0.8
    np.testing.assert_array_equal(
        arrays["trial_steps"][np.arange(40), arrays["trials_to_success"] - 1], 5000
    )
    assert sorted(path.name for path in (tmp_path / "run").glob("*.png")) == sorted(
        summary["figures"]
    )
    assert np.mean([lasts_in_the_reference(q) for q in arrays["q"]]) > 0.8
    np.testing.assert_array_equal(evaluate(command, "--horizon", 1000), [[1000, 0]] * 5 + [[1, 1]])


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.slow
def test_a_lone_agent_is_the_first_of_many(command, preset):
    runs = []
    for restarts in (1, 20):
        command(
            "tabular",
            "--preset",
            preset,
            "--restarts",
            restarts,
            "--map-restarts",
            0,
            "--no-plots",
            "--overwrite",
            *QUICK,
        )
        runs.append(jaxctl.load("run").arrays)
    for name in ("q", "trials_to_success", "best_steps"):
        np.testing.assert_array_equal(runs[0][name][0], runs[1][name][0])


def test_interrupted_training_resumes_to_the_same_arrays(command, interrupt):
    arguments = ("tabular", "--restarts", 8, "--map-restarts", 0, "--no-plots", *QUICK)
    command(*arguments[:-1], "whole")
    interrupt(6)
    assert (command(*arguments)[0], command(*arguments)[0]) == (130, 0)
    assert jaxctl.load("run").summary["resumed_restarts"] == 8
    np.testing.assert_equal(jaxctl.load("run").arrays, jaxctl.load("whole").arrays)


@pytest.mark.parametrize("preset", ["default", "distilled", "no-velocity"])
@pytest.mark.slow
def test_networks_learn_and_can_be_loaded(command, preset):
    assert (
        command("elman", "--preset", preset, "--restarts", 4, "--max-steps", 600_000, *QUICK)[0]
        == 0
    )
    summary, arrays = jaxctl.load("run")
    assert np.mean(arrays["best_steps"] == 5000) >= 0.75
    steps, _ = evaluate(command).T
    assert steps.max() == 5000 and steps[-1] == 1
    best = arrays["weights_output_weights"][np.argmax(arrays["validation_score"])]
    np.testing.assert_array_equal(jaxctl.load_policy("run").policy.theta["output_weights"], best)
    stored = summary["findings"]["storage"]
    assert (stored["table"]["numbers"], stored["network"]["numbers"]) == (
        324,
        267 if preset == "no-velocity" else 2507,
    )
    if preset == "no-velocity":
        assert np.all(arrays["control_best_steps"] < 5000)


def test_a_network_that_diverges_is_reported(command):
    flags = (
        "--preset",
        "paper",
        "--learning-rate",
        1,
        "--hidden",
        200,
        "--restarts",
        2,
        "--no-plots",
    )
    assert command("elman", *flags, *QUICK)[0] == 0
    summary, arrays = jaxctl.load("run")
    assert summary["findings"]["agents"]["diverged"] == 2 and not arrays["balanced"].any()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tabular --learning-rate -1", "--learning-rate must be at least 0"),
        ("tabular --discount 1.5", "--discount must be at most 1"),
        ("tabular --restarts 10000000", "memory"),
        ("elman --success-steps 100000000", "--success-steps"),
        ("elman --exploration nan", "--exploration"),
        ("evaluate . --starts x.csv", "no finished run"),
        ("evaluate .", "--starts"),
    ],
)
def test_bad_flags_get_one_line(refused, arguments, cause):
    assert cause in refused(*arguments.split())
