"""The maths in plain float64 NumPy, sharing nothing with the package."""

import numpy as np


def spec_starts(count=10_000, seed=1):
    rng = np.random.default_rng(seed)
    return np.stack([rng.uniform(-1.2, 0.5, count), rng.uniform(-0.07, 0.07, count)], 1)


def car_steps(control, starts, horizon=500, gymnasium=False):
    z, v = np.array(starts, np.float64).T
    steps, running = np.zeros(len(z)), z < 0.5
    for _ in range(horizon):
        if not running.any():
            break
        w = np.clip(v + 0.001 * control(z, v) - 0.0025 * np.cos(3 * z), -0.07, 0.07)
        z = np.maximum(z + (w if gymnasium else v), -1.2)
        v = np.where((z <= -1.2) & (w < 0), 0, w)
        steps += running
        running &= z < 0.5
    return steps


def energy(theta):
    first, second = np.asarray(theta, np.float64)
    return lambda z, v: np.where(first * v**3 + second * v * np.sin(z) >= 0, 1.0, -1.0)


def energy_cost(theta, starts, horizon=500):
    return car_steps(energy(theta), starts, horizon).mean()


def pole_step(state, force):
    """The cart-pole page's equations, velocities first."""
    x, v, a, w = state
    sin, cos = np.sin(a), np.cos(a)
    turning = (1.1 * 9.8 * sin - cos * (force + 0.05 * w * w * sin)) / (2.2 / 3 - 0.05 * cos * cos)
    v, w = v + 0.02 * (force + 0.05 * (w * w * sin - turning * cos)) / 1.1, w + 0.02 * turning
    state = np.array([x + 0.02 * v, v, a + 0.02 * w, w])
    return state, abs(state[0]) > 2.4 or abs(state[2]) > np.radians(12)


def box(state):
    cuts = [-0.8, 0.8], [-0.5, 0.5], np.radians([-6, -1, 0, 1, 6]), np.radians([-50, 50])
    bins = [np.searchsorted(axis, value, "right") for axis, value in zip(cuts, state, strict=True)]
    return int(np.dot(bins, [1, 3, 9, 54]))


# The pole is unstable, so in a longer trial a rounding error would grow until it changed a box.
TRIAL_STEPS = 100


def tabular_q(q, starts, steps, rate, discount, decay=0.0, foresight=0.0, symmetric=False):
    """The table and the finished trials' lengths after `steps` updates, with dense traces."""
    q, trace, lengths, state, age = np.array(q), np.zeros((162, 2)), [], starts[0], 0
    for _ in range(steps):
        cell = box(state)
        action = int(q[cell, 1] >= q[cell, 0])
        state, failed = pole_step(state, 20 * action - 10)
        ahead = 1 - 1 / (1 / (1 - discount) + foresight * age)
        error = (-1 if failed else ahead * q[box(state)].max()) - q[cell, action]
        trace *= discount * decay
        trace[cell, action] = 1
        if symmetric:
            trace[161 - cell, 1 - action] = 1
        q += rate * error * trace
        age += 1
        if failed or age == TRIAL_STEPS:
            lengths.append(age)
            state, age, trace = starts[len(lengths)], 0, 0 * trace
    return q, lengths


def elman_q(weights, starts, updates, rate, discount, decay, window):
    """Greedy learning on lambda-returns, with backpropagation written out."""
    w = {name: np.array(value) for name, value in weights.items()}

    def forward(state, context):
        total = w["input_weights"][box(state)] + context @ w["context_weights"] + w["hidden_bias"]
        hidden = 1 / (1 + np.exp(-(total + np.outer([-1, 1], w["action_weights"]))))
        return hidden, hidden @ w["output_weights"] + w["output_bias"]

    state, context, trial = starts[0], np.zeros(14), 0
    for _ in range(updates):
        seen, failed = [], False
        while len(seen) < window and not failed:
            hidden, q = forward(state, context)
            action = int(q[1] >= q[0])
            seen.append((box(state), action, context, hidden[action], q[action]))
            context, (state, failed) = hidden[action], pole_step(state, 20 * action - 10)
        target = -1 if failed else discount * forward(state, context)[1].max()
        output_weights = w["output_weights"].copy()
        for cell, action, earlier, hidden, value in reversed(seen):
            step = rate * (target - value) / window
            back = step * output_weights * hidden * (1 - hidden)
            w["input_weights"][cell] += back
            w["action_weights"] += (2 * action - 1) * back
            w["context_weights"] += np.outer(earlier, back)
            w["hidden_bias"] += back
            w["output_weights"] += step * hidden
            w["output_bias"] += step
            target = discount * (decay * target + (1 - decay) * value)
        if failed:
            trial += 1
            state, context = starts[trial], np.zeros(14)
    return w, trial


def episode(step, cost, done, done_is_goal, actions, control, start, horizon):
    """One episode's cost, steps and done. `actions` is a list of inputs, or a (low, high) tuple."""
    x, total = np.float64(start), 0.0
    if done(x):
        return 0.0, 0, True
    for steps in range(1, horizon + 1):
        wanted = control(x)
        if isinstance(actions, tuple):
            u = min(max(wanted, actions[0]), actions[1])
        else:
            u = min(sorted(actions, reverse=True), key=lambda option: abs(option - wanted))
        with np.errstate(all="ignore"):
            after = step(x, u)
            if not np.isfinite(after).all() and (done_is_goal or not done(after)):
                return np.nan, steps, False
            total += cost(x, u, after)
        if done(after):
            return total, steps, True
        x = after
    return total, horizon, False
