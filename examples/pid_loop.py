"""A lag with dead time and an uncertain gain must follow a set-point, seeing only its error."""

import jaxctl


class Lag(jaxctl.ContinuousPlant):
    gain: float = 2.0
    actions, observation_bounds = jaxctl.Box(-3.0, 3.0), (-3.0, 3.0)

    def reset(self, key):
        return {"level": 0.0, "clock": 0}

    def derivative(self, x, u):
        return {"level": self.gain * u - x["level"], "clock": None}

    def after_step(self, x):
        return x | {"clock": x["clock"] + 1}

    def observe(self, x):
        return 1.0 - 1.5 * (x["clock"] // 100 % 2) - x["level"]

    def cost(self, x, u, x_next):
        return self.observe(x_next) ** 2


loop = jaxctl.Delayed(jaxctl.Randomized(Lag(time_step=0.1), {"gain": (1.4, 2.6)}), steps=5)
result = jaxctl.sweep(loop, policy="pid", horizon=300, restarts=2)
print(f"squared error: {result.arrays['test_cost'].min():.2f}")
