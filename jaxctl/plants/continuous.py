"""Plants that are written as a differential equation."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxctl.core.backend import compute_once, on_cpu
from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting, static
from jaxctl.core.struct import Real
from jaxctl.core.trees import as_pytree, copied, names_of
from jaxctl.plants.base import Plant, State
from jaxctl.plants.layout import marked

# More substeps than this run as a loop, which compiles sooner. So do any of RK4's on a CPU, where
# XLA makes one kernel only of a loop with at most 64 operations.
_MOST_UNROLLED = 2


class ContinuousPlant(Plant):
    """A plant that writes `derivative(x, u)` in place of `step`. The input is held during a step.

    The integrator is the classical Runge-Kutta method, Euler's, or semi-implicit Euler. The last
    moves the `positions` with the new values of the other variables, which keeps a swing's energy.

    >>> class Lag(jaxctl.ContinuousPlant):
    ...     bounds, actions = (-1.0, 1.0), jaxctl.Box(-1.0, 1.0)
    ...     def derivative(self, x, u):
    ...         return u - x
    >>> round(float(Lag(time_step=1.0, substeps=10).step(1.0, 0.0)), 4)
    0.3679
    """

    time_step: Real = setting(0.02, "the time between two inputs", above=0, keyword=True)
    substeps: int = static(1, "steps of the integrator in that time", most=10_000, keyword=True)
    integrator: Literal["rk4", "euler", "semi_implicit"] = static("rk4", "which", keyword=True)

    positions: ClassVar[Sequence[str]] = ()
    """The names of the variables that semi-implicit Euler moves last."""

    def _check_together(self) -> None:
        if self.integrator == "semi_implicit" and not self.positions:
            raise InputError(
                f"{type(self).__name__} must name its positions for the semi-implicit integrator, "
                'as in positions = ("angle",)'
            )

    def derivative(self, x: State, u: Array) -> State:
        """Each variable's rate of change, or None or 0 for one that stays as it is.

        A noisy plant's also takes `noise`, which is held during a step.
        """
        raise NotImplementedError

    def after_step(self, x: State) -> State:
        """The place for what happens between steps: limiting a speed, or counting a clock."""
        return x

    def step(self, x: State, u: Array, *noise: Any) -> State:
        def substep(x: State) -> State:
            return self._integrate(lambda at: self._rates(at, u, *noise), x)

        if self.substeps <= (1 if self.integrator == "rk4" and on_cpu() else _MOST_UNROLLED):
            for _ in range(self.substeps):
                x = substep(x)
        else:
            x = jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype), x, jax.eval_shape(substep, x))
            x = jax.lax.scan(lambda x, _: (substep(x), None), x, length=self.substeps)[0]
        return self.wrapped(self.after_step(x))

    def _rates(self, x: State, *inputs: Any) -> list[Any]:
        rates = as_pytree(self.derivative(copied(x), *inputs))
        listed = jax.tree.leaves(rates, lambda part: part is None)
        if jax.tree_util.all_leaves([x]) and len(listed) > 1:
            listed = [jnp.stack(listed)]
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(x)]
        misnamed = isinstance(x, dict) and not (isinstance(rates, dict) and set(rates) == set(x))
        if len(listed) != len(shapes) or misnamed:
            raise InputError(
                f"derivative must give a rate for each of {', '.join(names_of(x))}, "
                "in the same container as the state"
            )
        # Integrating a rate of 0 would turn an integer or a boolean into a real.
        listed = [None if isinstance(rate, int | float) and rate == 0 else rate for rate in listed]
        return compute_once(listed) if self.integrator == "rk4" else listed

    def _integrate(self, rates: Callable[[State], list[Any]], x: State) -> State:
        (values, structure), time = jax.tree.flatten(as_pytree(x)), self.time_step / self.substeps

        def moved(slopes: Sequence[Any], time: Real) -> State:
            pairs = zip(values, slopes, strict=True)
            after = (a if rate is None else a + time * rate for a, rate in pairs)
            return jax.tree.unflatten(structure, after)

        slopes = [rates(x)]
        if self.integrator == "euler":
            return moved(slopes[0], time)
        if self.integrator == "semi_implicit":
            last, ahead = marked(x, self.positions, "positions"), moved(slopes[0], time)
            again = moved(rates(jax.tree.map(jnp.where, last, x, ahead)), time)
            return jax.tree.map(jnp.where, last, again, ahead)
        for share in (0.5, 0.5, 1.0):
            slopes.append(rates(moved(slopes[-1], share * time)))
        columns = zip(*slopes, strict=True)
        return moved([a if a is None else a + 2 * (b + c) + d for a, b, c, d in columns], time / 6)
