"""The optax optimisers that a name can stand for."""

import optax

_NAMES = ("adam", "adabelief", "adagrad", "adamw", "lion", "nadam", "rmsprop", "sgd")
OPTIMIZERS = {name: getattr(optax, name) for name in _NAMES}
