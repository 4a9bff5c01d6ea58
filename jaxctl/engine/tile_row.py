"""The episodes of one tile's policies, from all of their starts: a row of tiles."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxctl.core.backend import compute_once, gather
from jaxctl.core.randomness import episode_words
from jaxctl.engine.episodes import ClosedLoop, Episodes, Lane
from jaxctl.engine.rollout import begin_tile, finish_tile, run_tile
from jaxctl.engine.tiling import Tiling


class TileRow(NamedTuple):
    loop: ClosedLoop
    horizon: int
    tiling: Tiling
    overrides: dict[str, Any]
    """From `policies_to_lanes`."""
    starts: Float[Array, "tiles state lanes"] | None
    words: UInt32[Array, "#policies 2"] | None
    """The key of each policy's episodes, or one that all share."""
    counts: Int[Array, " policies"]
    """How many starts each policy has."""

    @property
    def tiles_needed(self) -> Int[Array, ""]:
        return (self.counts.max() + self.tiling.starts - 1) // self.tiling.starts

    def run(self, tile: Any) -> Episodes:
        return run_tile(self.loop, self.overrides, *self._inputs(tile), self.horizon, self.tiling)

    def run_mixed(
        self,
        tile: Int[Array, " lanes"],
        lane: Int[Array, " lanes"],
        used: Bool[Array, " lanes"],
        in_order: Bool[Array, ""],
        goes_on: Callable[[Lane], Array],
    ) -> Lane:
        """Lanes that each come from any tile and lane. If they are one tile `in_order`, say so.

        It needs one start to a tile, and stops when `goes_on` fails.
        """

        def copied() -> Any:
            return self.overrides, None if self.starts is None else self.starts[tile[0]]

        def gathered() -> Any:
            overrides = jax.tree.map(lambda a: jnp.take(a, lane, -1, mode="clip"), self.overrides)
            return overrides, None if self.starts is None else self.starts[tile, :, lane].T

        # Unless the arrays are flat, XLA chooses a layout for them that puts the lanes first.
        branches = (lambda f=f: jax.tree.map(jnp.ravel, f()) for f in (copied, gathered))
        flat, like = jax.lax.cond(in_order, *branches), jax.eval_shape(copied)
        overrides, starts = jax.tree.map(lambda a, like: a.reshape(like.shape), flat, like)
        keys = None
        if self.words is not None:
            words = self.words if len(self.words) == 1 else gather(self.words, lane)
            keys = compute_once(episode_words(words.T, tile))
        lanes = begin_tile(self.loop, overrides, starts, keys, used, self.tiling)
        return finish_tile(self.loop, overrides, lanes, self.horizon, self.tiling, goes_on)

    def _inputs(self, tile: Any) -> tuple[Array | None, Array | None, Bool[Array, " lanes"]]:
        """A tile's starts and keys, and which of its lanes are used."""
        tiling, keys = self.tiling, None
        episodes = tile * tiling.starts + jnp.arange(tiling.starts)[:, None]
        if self.words is not None:
            keys = compute_once(episode_words(self.words.T[:, None], episodes))
            if keys.size == 2 and tiling.policies > 1:
                keys = keys.ravel()
            else:
                keys = jnp.broadcast_to(keys, (2, tiling.starts, tiling.policies)).reshape(2, -1)
        starts = None if self.starts is None else self.starts[tile]
        return starts, keys, (episodes < self.counts).ravel()
