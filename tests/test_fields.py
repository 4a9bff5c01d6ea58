"""Every entrance applies the same ranges, and no edit is answered from an old compile."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxctl
from jaxctl.core.fields import REGISTRY
from jaxctl.results.description import build, describe

POLE = jaxctl.CartPole()
UNEVEN = jaxctl.TabularQ(jaxctl.Grid([[-1, 0.5], [0], [0], [0]]), symmetric=True)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jaxctl.CartPole(cart_mass=-1), "CartPole.cart_mass must be above 0, not -1"),
        (lambda: POLE.replace(gravity=np.array([9.8, np.inf])), "gravity must be at most"),
        (lambda: POLE.replace(gravity="9.8"), "gravity must be a number"),
        (lambda: POLE.replace(gravty=9.8), "did you mean gravity"),
        (lambda: jaxctl.TabularQ(discount=1.5), "discount must be at most 1"),
        (
            lambda: jaxctl.new_agents(
                POLE, "tabular", 2, settings={"learner.discount": [0.5, 1.5]}
            ),
            "learner.discount must be at most 1",
        ),
        (
            lambda: jaxctl.new_agents(POLE, "tabular", 3, settings={"learner.discount": [0.5]}),
            "each of the 3",
        ),
        (lambda: jaxctl.sweep(POLE, "tabular", {"learner.discount": [1.5]}), "must be at most 1"),
        (lambda: jaxctl.new_agents(POLE, UNEVEN, 1), "axis 0 are"),
        (lambda: jaxctl.train(POLE, UNEVEN, 1), "symmetric about zero"),
        (lambda: jaxctl.sweep(POLE, UNEVEN), "symmetric about zero"),
        (
            lambda: jaxctl.QSGD(optimizer=optax.adam(0.05)),
            r"write optax.adam, not optax.adam\(0.05\)",
        ),
        (lambda: jaxctl.Grid((0.0, 1.0)), "cuts for each axis"),
        (lambda: jaxctl.Grid([[1, 0]]), "must ascend"),
        (lambda: jaxctl.Mesh((0, 0), (1, 1), (4,)), "same axes"),
        (
            lambda: jaxctl.learn(
                POLE,
                q := jaxctl.TabularQ(jaxctl.Mesh(0, 1, (4,))),
                jaxctl.new_agents(POLE, q, 1),
                9,
            ),
            "1 axes cannot place 4",
        ),
        (lambda: jaxctl.evaluate(jaxctl.CartPole, "linear", [[0] * 4], 1), r"write CartPole\(\)"),
        (
            lambda: jaxctl.search(jaxctl.function_cost(jnp.sum, [0]), "tabular", 1, 1),
            "unknown learner",
        ),
        (lambda: jaxctl.trajectories(POLE, "linear", np.zeros((10**5, 4)), 10**7), "GiB"),
        (lambda: jaxctl.new_agents(POLE, jaxctl.TabularQ(cells=32), 10**6), "GiB"),
        (lambda: jaxctl.sweep("acrobot", "tabular", restarts=10**6), "GiB"),
    ],
)
def test_bad_values_name_their_cause(call, cause):
    with pytest.raises(jaxctl.InputError, match=cause):
        call()


@pytest.mark.parametrize(
    "name", ["qsgd", "tabular", "elman", "linear", "energy", "cart_pole", "boxes"]
)
def test_a_name_has_its_class_defaults_and_survives_being_saved(name):
    made = REGISTRY[name]()
    assert (
        build(name, "it", None) == made == build(json.loads(json.dumps(describe(made))), "it", None)
    )


def test_names_stand_for_parts_too():
    named = jaxctl.QSGD("random", optimizer="SGD"), jaxctl.TabularQ("boxes")
    assert named == (
        jaxctl.QSGD(jaxctl.RandomProbes(), optimizer=optax.sgd),
        jaxctl.TabularQ(jaxctl.BOXES),
    )


def test_a_flag_takes_its_range_and_help_from_the_field(refused, capsys):
    assert "--gain-decay must be at least 0" in refused("rates", "--gain-decay", -1)
    line = "the power at which the gain falls (default {}, at least 0)"
    with pytest.raises(SystemExit):
        jaxctl.cli.run(["rates", "--help"])
    assert line.format(0.85) in " ".join(capsys.readouterr().out.split())
    assert "the power at which the gain falls (at least 0)" in jaxctl.QSGD.__doc__


TAX = 0.0


def shop():
    class Shop(jaxctl.Plant):
        rent: float = 0.0
        mode: str = "open"
        days: int = 2
        price = 1.0
        bounds, actions = (0.0, 1.0), (0.0,)

        def step(self, x, u):
            return x

        def cost(self, x, u, x_next):
            return (
                sum(self.price for _ in range(self.days)) * (self.mode == "open") + self.rent + TAX
            )

    return Shop


def test_an_edited_class_is_never_answered_from_an_old_compile(monkeypatch):
    kind = shop()

    def costs():
        own_jit = in_jit(kind())
        return {float(own_jit), float(jaxctl.evaluate(kind(), "linear", [[0.0]], 1).cost[0])}

    in_jit = jax.jit(lambda plant: jaxctl.evaluate(plant, "linear", [[0.0]], 1).cost[0])
    assert costs() == {2}
    kind.price = 5.0
    assert costs() == {10}
    monkeypatch.setitem(globals(), "TAX", 1.0)
    assert costs() == {11}
    kind.cost = lambda self, x, u, x_next: 3.0
    assert costs() == {3}
    # This is how %autoreload replaces a method.
    kind.cost.__code__ = (lambda self, x, u, x_next: 4.0).__code__
    assert costs() == {4}
    kind.rent = 7.0
    with pytest.raises(jaxctl.InputError, match=r"Shop\(rent=7.0\)"):
        costs()


def test_an_unedited_class_compiles_once_and_an_edited_one_is_a_different_sweep(tmp_path, compiles):
    def run():
        return jaxctl.sweep(kind(), restarts=1, horizon=1, iterations=1, out=tmp_path, plots=False)

    kind = shop()
    assert [jaxctl.evaluate(kind(rent), "linear", [[0.0]], 1).cost.item() for rent in (1, 2.5)] == [
        3,
        4.5,
    ]
    assert len(compiles) == 1 and run().arrays["test_cost"] == 2
    kind.price = 5.0
    with pytest.raises(jaxctl.InputError, match="different run"):
        run()


def test_words_and_whole_numbers_in_fields_just_work():
    assert jaxctl.evaluate(shop()(mode="shut", rent=3), "linear", [[0.0]], 1).cost == 3
    assert jaxctl.sweep(
        shop()(), axes={"plant.days": [1, 3]}, restarts=1, horizon=1, iterations=1
    ).arrays["test_cost"].tolist() == [[1], [3]]
