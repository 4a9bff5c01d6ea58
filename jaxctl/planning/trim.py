"""A first linear rule that holds the plant at rest."""

import contextlib

import numpy as np

from jaxctl.core.box import Box
from jaxctl.planning.linear_model import find_equilibrium, point_ranges
from jaxctl.plants.base import Plant
from jaxctl.policies.base import Policy, theta_of
from jaxctl.policies.linear import LinearPolicy

# An equilibrium takes second derivatives by every variable.
MOST_LINEARIZED = 128


def trimmed(plant: Plant, policy: Policy) -> Policy:
    """A blank `LinearPolicy` with its biases at the plant's resting input; any other as it is.

    The middle of a range such as 0 to 60 is an accident of its ends. A search that began there
    could do worse for a wider range.
    """
    inner = plant.unwrapped
    blank = type(policy) is LinearPolicy and policy.theta is None and policy.actions is None
    if not blank or not isinstance(inner.actions, Box) or inner.state_size > MOST_LINEARIZED:
        return policy
    middle, half = (ends[inner.state_size :] for ends in point_ranges(inner))
    if middle.any():
        # The plant may have no equilibrium, or JAX may not be able to differentiate it twice.
        with contextlib.suppress(ValueError, TypeError, NotImplementedError):
            resting = find_equilibrium(inner, None, None)[inner.state_size :]
            theta = np.array(theta_of(plant, policy))
            theta.reshape(*theta.shape[:-1], len(half), -1)[..., 0] = (resting - middle) / half
            return policy.replace(theta=theta)
    return policy
