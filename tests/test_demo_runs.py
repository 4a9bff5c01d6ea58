"""What drives the demo, without a browser."""

import itertools
import math
import random
import types
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxctl
from jaxctl.demo import car_run, pole_run, pole_tab
from jaxctl.demo.car_panel import outcome
from jaxctl.demo.car_tab import CarTab
from jaxctl.demo.pole_panel import progress
from jaxctl.demo.pole_tab import PoleTab
from jaxctl.papers.mountain_car import partitions
from jaxctl.papers.mountain_car.plots.partitions import figures
from jaxctl.results import plots

TRIALS = 40
pytestmark = pytest.mark.xdist_group("demo")


@pytest.fixture(autouse=True)
def small_runs(monkeypatch, tmp_path):
    """Runs that soon end and draw no figures, by a clock that keeps the same pace everywhere."""
    monkeypatch.chdir(tmp_path)
    for kind, (module, fixed) in list(pole_run.KINDS.items()):
        small = {"restarts": 4, "max_trials": TRIALS, "success_steps": 500}
        monkeypatch.setitem(pole_run.KINDS, kind, (module, fixed | small))
    monkeypatch.setattr(car_run, "UPDATES", 450)
    monkeypatch.setattr(plots, "draw", lambda *_: None)
    clock = types.SimpleNamespace(monotonic=itertools.count(0, 0.04).__next__)
    monkeypatch.setattr(pole_tab, "time", clock)


def table_run(**settings):
    return pole_run.LearningRun("table", pole_run.configure("table", **settings))


def do(tab, action, *arguments):
    """Do an action as the page would, and give the message that it leaves. A hang fails."""
    if action == "enter":
        place, done = arguments[0], tab.enter(*arguments)
    else:
        place = action if action in ("save", "open") else "run"
        done = tab.send(getattr(tab, action), *arguments, place=place)
    done.result(timeout=120)
    return tab.messages[place].text if place in tab.messages else ""


def trained(tab, steps=1):
    for action in ["train"] + ["step"] * steps:
        assert do(tab, action) == ""
    return tab


def test_the_pace_changes_nothing_and_the_library_agrees():
    slow, fast = table_run(), table_run()
    for _ in range(100):
        slow.advance(3)
    fast.advance(300)
    frame, other = slow.frame(), fast.frame()
    np.testing.assert_array_equal(frame.trail, other.trail)
    assert (frame.trial, frame.step) == (other.trial, other.step) and frame.trial > 2
    # Each new trial adds a gap and a start to the trail.
    assert len(frame.trail) == 301 + 2 * (frame.trial - 1)
    born = jaxctl.new_agents(slow.learning.plant, slow.learning.learner, 4, 0, slow.trials)
    learned = jaxctl.learn(slow.learning.plant, slow.learning.learner, born, 1000, slow.trials)
    ended = slice(frame.trial - 1)
    np.testing.assert_array_equal(frame.record.curves[0, ended], learned.curve[0, ended])


def test_a_push_lands_on_the_next_step_of_the_agent_on_show_alone():
    calm, pushed = table_run(), table_run()
    for run in (calm, pushed):
        run.watch(2)
        run.advance(3)
    pushed.push(-1)
    for run in (calm, pushed):
        run.advance(1)
    assert (pushed.frame().pushed, calm.frame().pushed) == (-1, 0)
    gap = pushed.frame().trail - calm.frame().trail
    np.testing.assert_allclose(gap, [[0] * 4] * 4 + [[0, 0, 0, -pole_run.PUSH]], atol=1e-6)
    pushed.push(-20)
    for run in (calm, pushed):
        run.advance(200)
    curves = [run.frame().record.curves[:, :2] for run in (calm, pushed)]
    moved = np.not_equal(*curves).any(1)
    assert moved.tolist() == [False, False, True, False]


def test_a_new_discount_and_a_push_leave_the_steps_already_shown_alone():
    calm, retuned = table_run(), table_run()
    for run in (calm, retuned):
        run.advance(7)
    # With this discount a burst has fewer live steps than have been shown of this one.
    retuned.retune(pole_run.configure("table", discount=0.1))
    retuned.push(1)
    for run in (calm, retuned):
        run.advance(1)
    gap = retuned.frame().trail - calm.frame().trail
    np.testing.assert_allclose(gap, [[0] * 4] * 8 + [[0, 0, 0, pole_run.PUSH]], atol=1e-6)


def test_once_a_run_is_prepared_nothing_compiles_and_a_new_rate_applies(compiles):
    run = table_run()
    compiles.clear()
    run.advance(1000)
    run.retune(pole_run.configure("table", learning_rate=0, discount=1))
    run.advance(32)
    before, steps = jax.device_get((run.agents.state.base, run.agents.live_steps))
    run.advance(1000)
    assert compiles == [] and before.any() and np.any(run.agents.live_steps > steps)
    np.testing.assert_allclose(run.agents.state.base, before, atol=1e-6)


def test_a_run_that_ends_at_speed_shows_its_last_counts():
    run = table_run()
    run.advance(5)
    run.advance(10**6)
    frame = run.frame()
    assert run.finished and progress(frame) == f"This agent has stopped, after {TRIALS} trials."
    np.testing.assert_array_equal(frame.record.curves, run.agents.curve)
    np.testing.assert_array_equal(frame.record.succeeded, frame.record.curves.max(1) == 500)


@pytest.mark.slow
def test_a_saved_network_plays_back_as_it_evaluates(tmp_path):
    run = pole_run.LearningRun("network", pole_run.configure("network"))
    run.advance(2000)
    saved = run.save(tmp_path)
    assert saved.summary["steps"]["live"] == np.sum(run.agents.live_steps)
    np.testing.assert_array_equal(
        saved.arrays["weights_input_weights"], run.agents.state.weights["input_weights"]
    )
    playing = pole_run.SavedRun(tmp_path)
    plant, policy, _ = jaxctl.load_policy(tmp_path)
    paths = jaxctl.trajectories(plant, policy, playing.frame().trail, 40)
    playing.advance(steps := int(paths.episodes.steps[0]))
    np.testing.assert_allclose(playing.frame().trail, paths.states[0, : steps + 1], atol=1e-4)
    assert "no run of the standard Mountain Car" in do(CarTab(), "open", str(tmp_path))


@pytest.mark.lengthy
def test_a_car_is_saved_as_shown_and_its_race_follows_its_policy():
    tab = CarTab()
    assert "press Train first" in do(tab, "save", "car")
    first = tab.frame.laps[0]
    shown = trained(tab, 2).frame
    assert do(tab, "save", "car") == "Saved in car, after 300 updates." and not tab.running
    result, (plant, policy, _) = jaxctl.load("car"), jaxctl.load_policy("car")
    np.testing.assert_array_equal(policy.theta, tab.run.policy.theta)
    found = result.summary["findings"]
    costs = found["partitions"][0]["chosen"], found["sign_v"], found["optimum"]
    assert costs == (shown.curve[-1][1], shown.sign_v_cost, shown.optimal_cost)
    assert "8 x 8" in partitions.report(result)
    assert tuple(dict(figures(result))) == partitions.FIGURES
    steps = int(jaxctl.trajectories(plant, policy, [[-0.5, 0]], 500).episodes.steps[0])
    assert outcome(first) != outcome(shown.laps[0]) == f"arrives in {steps} steps"

    assert "holds a different run, so choose another" in do(trained(tab), "save", "car")
    assert do(tab, "open", "car") == "" and tab.question
    do(tab, "answer", True)
    assert "opened from car" in tab.title and tab.frame.curve == ((0, costs[0]),)
    assert do(tab, "save", "copy") == "This run is already saved in car."
    assert trained(tab).frame.curve == shown.curve[:2]
    assert "no run of the cart-pole" in do(PoleTab(), "open", "car")


def test_a_race_says_whether_the_car_arrived():
    run = car_run.TrainingRun(car_run.configure(8, 0))
    run.race((0.49, 0.07))
    assert outcome(run.frame().laps[0]) == "arrives in 1 step"
    always_left = np.tile(np.float32([-100, 0, 0]), (64, 1))
    run.policy = run.policy.replace(theta=always_left)
    run.race((-0.5, 0))
    assert outcome(run.frame().laps[0]) == "has still not arrived after 500 steps"


@pytest.mark.parametrize(
    ("action", "text", "message"),
    [
        ("open", " ", "Type the folder of a saved run."),
        ("open", "missing", "There is no folder /"),
        ("open", ".", "The folder . holds no saved run."),
        ("open", "bare", "Run `jaxctl partitions` to make a whole run."),
        ("open", "~no-such-user/x", "There is no home folder ~no-such-user."),
        ("save", "~no-such-user/x", "There is no home folder ~no-such-user."),
        ("save", "a\0b", "A path cannot hold a null character."),
        ("save", "bare/summary.json", "Cannot write to bare/summary.json"),
    ],
)
def test_a_bad_path_is_explained_and_the_training_goes_on(action, text, message):
    Path("bare").mkdir()
    Path("bare/summary.json").write_text('{"format_version": 1, "command": "partitions"}')
    tab = trained(PoleTab())
    assert message in do(tab, action, text)
    do(tab, "step")
    assert tab.messages[action].wrong and tab.running and tab.unsaved and not tab.question


SHARED = [("train",), ("pause",), ("resume",), ("reset",), ("save", ""), ("save", "mine")]
SHARED += [("open", "mine"), ("open", "missing"), ("answer", True), *[("step",)] * 8]
VALUES = {
    PoleTab: {
        "learner": ["table", "network"],
        "start": ["fixed", "random"],
        "seed": [0, 1, "-"],
        "learning_rate": [0, 1, 1.4],
        "discount": [0, 0.5, 1, ""],
        "speed": [1, 100, math.inf],
        "agent": [0, 3, 31],
    },
    CarTab: {"seed": [0, 1, -1], "position": [-1.2, 0.5, 9], "velocity": [0.07, "fast"]},
}
REFUSED = ["-", 1.4, "", -1, 9, "fast"]


@pytest.mark.parametrize(
    ("kind", "seed", "count"), [(PoleTab, 0, 150), (PoleTab, 1, 150), (CarTab, 0, 60)]
)
@pytest.mark.lengthy
def test_random_actions_hang_nothing_and_lose_nothing(kind, seed, count, caplog):
    actions = SHARED + [("enter", name, v) for name, each in VALUES[kind].items() for v in each]
    actions += [("push", -1), ("push", 1)] * 2 * (kind is PoleTab)
    tab, chance, questions = trained(kind()), random.Random(seed), 0
    for _ in range(count):
        action = chance.choice(actions)
        if tab.question and chance.random() < 0.8:
            action, questions = ("answer", chance.random() < 0.3), questions + 1
        run, settings, unsaved, asked = tab.run, tab.settings, tab.unsaved, tab.question
        message = do(tab, *action)
        assert caplog.records == [], action
        if unsaved and not (asked and action == ("answer", True)):
            assert tab.run is run, action
        if action[0] == "enter" and action[2] in REFUSED and not asked:
            assert "must be" in message and (tab.run, tab.settings) == (run, settings), action
        if not tab.question:
            assert all(n in tab.messages or tab.entries[n] == v for n, v in tab.settings.items())
        assert tab.opened or f"seed {tab.settings['seed']}" in tab.title
        assert tab.title.endswith("(not saved)") == tab.unsaved
    assert questions > 0
