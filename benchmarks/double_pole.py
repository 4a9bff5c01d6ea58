"""The double pole's records: evaluations and time to a solution, over 100 seeds at once.

An evaluation is one episode, and every episode of a run's last generation counts. Settings were
tuned on seeds from 1000 up.
"""

import functools
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import jaxctl
from benchmarks.measure import show
from jaxctl.core.layers import dense
from jaxctl.core.randomness import restart_keys

SUCCESS, DAMPING, WINDOW = 100_000, 1000, 100
# A run that has taken this many evaluations has failed.
MOST = 10_000
SEEING, BLIND = jaxctl.DoublePole(), jaxctl.DoublePole(velocities=False)
START = np.float32([[0, 0, 0.07, 0, 0, 0]])
SHARES = np.array(list(itertools.product((-0.9, -0.5, 0, 0.5, 0.9), repeat=4)))
GRUAU_STARTS = np.pad(SHARES * (2.16, 1.35, 0.06283152, 0.15009752), ((0, 0), (0, 2)))
GRUAU_STARTS = GRUAU_STARTS.astype(np.float32)


def scaled(observation):
    plant = SEEING if len(observation) == 6 else BLIND
    return jaxctl.Box(*plant.observation_bounds).scaled(observation)


def layer(weights, inputs, units):
    return dense(weights.reshape(-1, units), jnp.zeros(units), inputs, jnp.tanh)


class Linear(jaxctl.Policy):
    def act(self, observation):
        return 10 * sum(w * x for w, x in zip(self.theta, scaled(observation), strict=True))


class Filter(jaxctl.Policy):
    """`RecurrentPolicy(hidden=0)` with no bias: the positions, their changes, the last input."""

    def begin(self, observation):
        return self._whole().begin(observation)

    def step(self, memory, observation):
        return self._whole().step(memory, observation)

    def _whole(self):
        theta = {"output": jnp.append(self.theta, 0)[:, None]}
        return jaxctl.RecurrentPolicy(theta, hidden=0).for_plant(BLIND)


class Perceptron(jaxctl.Policy):
    """The papers' 6-6-1 network."""

    def act(self, observation):
        return 10 * layer(self.theta[36:], [layer(self.theta[:36], scaled(observation), 6)], 1)[0]


class Elman(jaxctl.Policy):
    """The papers' 3-3-1 network."""

    def begin(self, observation):
        return jnp.zeros(3)

    def step(self, memory, observation):
        hidden = layer(self.theta[:18], [*scaled(observation), memory], 3)
        return hidden, 10 * layer(self.theta[18:], [hidden], 1)[0]


class Damping(jaxctl.Plant):
    """Its total cost is the sum in Gruau's fitness: over the last 100 steps that were balanced."""

    done_is_goal, actions, observation_bounds = False, BLIND.actions, BLIND.observation_bounds

    def reset(self, key):
        return BLIND.reset(key), jnp.zeros(WINDOW + 1)

    def observe(self, x):
        return BLIND.observe(x[0])

    def step(self, x, u):
        after = BLIND.step(x[0], u)
        return after, jnp.append(x[1][1:], sum(map(jnp.abs, after[:4])))

    def cost(self, x, u, x_next):
        return jnp.where(self.done(x_next), 0, x_next[1][-1] - x_next[1][0])

    def done(self, x):
        return BLIND.done(x[0])


def episodes(plant, policy, thetas, horizon, starts=START):
    """The steps balanced and the costs, as [thetas, starts]. Few sizes of batch are compiled."""
    rows = 2 ** int(np.ceil(np.log2(max(len(thetas), 128 if len(starts) == 1 else 1))))
    padded = np.resize(thetas, (rows, thetas.shape[1]))
    padded[len(thetas) :] = 0
    found = jaxctl.evaluate(plant, policy(thetas[0]), starts, horizon, padded)
    cost, steps, done = (np.asarray(each)[: len(thetas)] for each in found)
    return steps - done, cost


def lasting(plant, policy, thetas, steps, horizons):
    """`steps`, with each episode that has lasted so far run on to the next of `horizons`."""
    for before, horizon in itertools.pairwise(horizons):
        if (going := steps >= before).any():
            steps[going] = episodes(plant, policy, thetas[going], horizon)[0][:, 0]
    return steps


def held(policy, thetas):
    return (episodes(BLIND, policy, thetas, DAMPING, GRUAU_STARTS)[0] == DAMPING).sum(1)


def by_steps(policy, thetas):
    """Minus the fitness, and which candidates may be solutions."""
    steps = lasting(SEEING, policy, thetas, np.zeros(thetas.shape[:2]), (0, 500, 5000))
    return -steps, steps == 5000


def by_damping(policy, thetas):
    """The same. Only a generation's champion is tested, as in the papers."""
    start = np.pad(START, ((0, 0), (0, WINDOW + 1)))
    found = episodes(Damping(), policy, thetas.reshape(-1, thetas.shape[2]), DAMPING, start)
    steps, sums = (each.reshape(thetas.shape[:2]) for each in found)
    fitness = 0.1 * steps / DAMPING + 0.9 * (steps >= WINDOW) * 0.75 / np.maximum(sums, 1e-9)
    hopeful = (np.arange(steps.shape[1]) == fitness.argmax(1)[:, None]) & (steps == DAMPING)
    if hopeful.any():
        hopeful[hopeful] = held(policy, thetas[hopeful]) >= 200
    return -fitness, hopeful


@jax.jit
def advance(learner, states, costs, thetas, told):
    after = jax.vmap(learner.tell)(states, costs, thetas)
    states = jax.vmap(lambda use, *both: jax.tree.map(functools.partial(jnp.where, use), *both))(
        told, after, states
    )
    return states, jax.vmap(learner.ask)(states)


def solve(policy, size, learner, fitness, seeds, patience, most=MOST):
    """Each seed's evaluations and solution. A run begins again after `patience` evaluations."""
    plant, count = SEEING if fitness is by_steps else BLIND, len(seeds)
    spent, solutions = np.zeros(count, int), np.full((count, size), np.nan, np.float32)
    active, costs = np.ones(count, bool), np.zeros((count, learner.population), np.float32)
    hopeful, age, states = costs > 0, np.zeros(count, int), None
    while active.any():
        if (fresh := active & (age == 0)).any():
            states, thetas = begin(learner, states, np.uint32(seeds), np.uint32(spent), fresh, size)
        thetas = np.asarray(thetas)
        # The long test takes as long for one run as for all, so a run waits until all want it.
        if (going := active & ~hopeful.any(1)).any():
            costs[going], hopeful[going] = fitness(policy, thetas[going])
            spent[going] += learner.population
            age[going] += learner.population
        else:
            going, steps = active.copy(), lasting(plant, policy, thetas, 1 * hopeful, (1, SUCCESS))
            for row, column in np.argwhere(steps == SUCCESS):
                solutions[row], active[row] = thetas[row, column], False
            costs = np.where(hopeful & (fitness is by_steps), -steps, costs).astype(np.float32)
            hopeful[:] = False
        told = going & ~hopeful.any(1)
        states, thetas = advance(learner, states, costs, thetas, told)
        age[told & (age >= patience)] = 0
        active &= (spent < most) | hopeful.any(1)
    return spent, solutions


@functools.partial(jax.jit, static_argnums=5)
def begin(learner, states, seeds, spent, fresh, size):
    first = jax.vmap(lambda *words: learner.init(restart_keys(*words), jnp.zeros(size)))(
        seeds, spent
    )
    if states is not None:
        first = jax.vmap(lambda use, *both: jax.tree.map(functools.partial(jnp.where, use), *both))(
            fresh, first, states
        )
    return first, jax.vmap(learner.ask)(first)


def genoxide_run(velocities, seed):
    """Its own example's settings, on the papers' networks. Gives the evaluations."""
    import genoxide
    from genoxide.problems.control import Balance, DoublePole

    task, units = DoublePole(velocities), {"output_activation": "tanh", "bias": False}
    network = (
        genoxide.nn.Mlp([6, 6, 1], **units) if velocities else genoxide.nn.Elman(3, 3, 1, **units)
    )
    search = genoxide.Cmaes(network.representation((-1, 1)), restarts="ipop", seed=seed)
    if velocities:
        return search.run(Balance(task, network), target=SUCCESS, evaluations=MOST).evaluations

    def goes_on(progress):
        if np.max(progress.scores) < 0.1:
            return True
        policy = network.policy(progress.population[np.argmax(progress.scores)])
        return not (task.generalization(policy) >= 200 and task.solved(policy))

    fitness = Balance(task, network, fitness="damping")
    return search.run(fitness, evaluations=MOST, on_generation=goes_on).evaluations


def our_rows():
    # The Elman network takes far longer, so it gets fewer seeds.
    jobs = {
        "with velocities, linear": (Linear, 6, (3.0, 10), by_steps, 800, 100),
        "with velocities, 6-6-1 network": (Perceptron, 42, (1.5, 12), by_steps, 2000, 100),
        "without, linear filter": (Filter, 7, (1.0, 9), by_damping, 1500, 100),
        "without, 3-3-1 Elman network": (Elman, 21, (1.0, 13), by_damping, 10_000, 9),
    }
    for name, (policy, size, settings, fitness, patience, count) in jobs.items():
        learner = jaxctl.CMAES(*settings, restart=False)
        # The first run compiles, which hardly counts in a long one.
        for _ in range(2 if fitness is by_steps else 1):
            began = time.perf_counter()
            spent, solutions = solve(policy, size, learner, fitness, np.arange(count), patience)
            seconds, found = time.perf_counter() - began, solutions[~np.isnan(solutions[:, 0])]
        kept = f"{held(policy, found).mean():.0f}" if fitness is by_damping and len(found) else ""
        yield [name, f"{len(found)} of {count}", f"{spent.mean():,.0f}", kept, f"{seconds:.2f}"]


def genoxide_rows():
    for name, velocities, count in ("with velocities", True, 100), ("without", False, 8):
        began = time.perf_counter()
        with ThreadPoolExecutor(jax.local_device_count()) as cores:
            spent = np.array(
                list(cores.map(functools.partial(genoxide_run, velocities), range(count)))
            )
        seconds, solved = time.perf_counter() - began, f"{np.sum(spent < MOST)} of {count}"
        yield [f"genoxide, {name}", solved, f"{spent.mean():,.0f}", "", f"{seconds:.2f}"]


def main():
    jaxctl.setup()
    header = ["Task and policy", "Solved", "Mean evaluations", "Starts held of 625", "Seconds"]
    show("The double pole", header, itertools.chain(genoxide_rows(), our_rows()))


if __name__ == "__main__":
    main()
