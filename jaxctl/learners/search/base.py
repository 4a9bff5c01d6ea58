"""What a search learner is: a few pure functions for one restart."""

import inspect
from collections.abc import Callable
from typing import Any

from jaxtyping import Array, Float

from jaxctl.core.struct import Struct


class SearchLearner(Struct):
    """A black-box minimiser, written for one restart. Its state is any pytree.

    Parameters that are one array reach it as they are, and any other pytree as one flat vector.
    `ask` decides how many candidates there are. It may take a random `key` as a further argument.
    `tell` may take any of three more: the candidates that were scored, as `thetas`; their `ranks`,
    from 0 for the best; and the cost's `gradients` at them. The last two see an episode that runs
    away by the logarithm of its cost, and `ranks` break ties by how long the episodes lasted.

    >>> class BestOfMany(jaxctl.SearchLearner):
    ...     def init(self, key, theta):
    ...         return theta
    ...     def ask(self, state, key):
    ...         return state + 0.05 * jax.random.normal(key, (8 * state.size, *state.shape))
    ...     def tell(self, state, costs, thetas):
    ...         return thetas[costs.argmin()]
    ...     def estimate(self, state):
    ...         return state
    >>> bowl = jaxctl.function_cost(lambda theta: (theta["gain"] - 2) ** 2, {"gain": 0.0})
    >>> round(jaxctl.search(bowl, BestOfMany(), restarts=1, iterations=99).theta["gain"].item())
    2
    """

    def init(self, key: Array, theta: Float[Array, "*theta"]) -> Any:
        """The state of a restart that begins at or around `theta`."""
        raise NotImplementedError

    def ask(self, state: Any) -> Float[Array, "candidates *theta"]:
        """The parameters to score next."""
        raise NotImplementedError

    def tell(self, state: Any, costs: Float[Array, " candidates"]) -> Any:
        """The next state, given the costs of what `ask` returned."""
        raise NotImplementedError

    def estimate(self, state: Any) -> Float[Array, "*theta"]:
        """The learner's answer so far."""
        raise NotImplementedError

    def needs(self, argument: str) -> bool:
        """Whether the engine must compute that further argument of `tell`."""
        return argument in inspect.signature(self.tell).parameters


def call_with(method: Callable, *arguments: Any, **offered: Any) -> Any:
    """Call `ask` or `tell`, with those of the `offered` arguments that it takes."""
    taken = inspect.signature(method).parameters
    return method(*arguments, **{name: offered[name] for name in offered.keys() & taken.keys()})
