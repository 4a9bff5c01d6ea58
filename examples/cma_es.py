"""Another ask-and-tell optimiser on the engine's batched cost. It needs `pip install cmaes`."""

import numpy as np
from cmaes import CMA

import jaxctl

jaxctl.setup()
car = jaxctl.MountainCar()
policy = jaxctl.PolynomialPolicy(np.zeros(10), *car.bounds, prior=(0, 1 / car.max_speed), degree=3)
objective = jaxctl.rollout_cost(car, policy, starts=256, horizon=300)
optimizer = CMA(policy.theta, sigma=0.1, population_size=64, seed=0)
for generation in range(100):
    thetas = np.array([optimizer.ask() for _ in range(optimizer.population_size)])
    costs = np.asarray(jaxctl.score(objective, thetas, seed=generation))
    optimizer.tell(list(zip(thetas, costs, strict=True)))

test = jaxctl.rollout_cost(car, policy, starts=10_000, horizon=300)
before, after = jaxctl.score(test, np.array([policy.theta, optimizer.mean]), seed=100)
print(f"steps to the goal: {before:.2f} before, {after:.2f} after")
