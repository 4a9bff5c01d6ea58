"""Passing arrays between the processes of a `jax.distributed` job."""

import io

import jax
import numpy as np

Arrays = dict[str, np.ndarray]


def pool(own: dict[str, Arrays]) -> dict[str, Arrays]:
    """Every process's entries together. All processes must call this, in the same order."""
    if jax.process_count() == 1:
        return own
    from jax.experimental.multihost_utils import process_allgather

    # As bytes, since shapes differ from process to process and JAX would narrow 64-bit numbers.
    packed = io.BytesIO()
    flat = {f"{entry}/{name}": array for entry in own for name, array in own[entry].items()}
    np.savez(packed, allow_pickle=False, **flat)
    data = np.frombuffer(packed.getvalue(), np.uint8)
    lengths = process_allgather(np.int32(len(data)))
    # A power of two, so that few sizes are compiled.
    padded = np.pad(data, (0, 2 ** int(lengths.max()).bit_length() - len(data)))
    joined: dict[str, Arrays] = {}
    for row, length in zip(process_allgather(padded), lengths, strict=True):
        with np.load(io.BytesIO(row[:length].tobytes()), allow_pickle=False) as archive:
            for key, array in archive.items():
                entry, name = key.split("/", 1)
                joined.setdefault(entry, {})[name] = array
    return joined


def exchange(text: str) -> list[str]:
    """Every process's text, in their order."""
    texts = pool({str(jax.process_index()): {"text": np.array(text)}})
    return [str(texts[str(process)]["text"]) for process in range(jax.process_count())]
