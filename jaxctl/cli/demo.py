"""Serve the interactive page."""

import contextlib
import importlib.util
import socket

import jax

from jaxctl.core.errors import InputError
from jaxctl.core.fields import setting
from jaxctl.core.runtime import setup
from jaxctl.results.config import Flags


class Config(Flags):
    port: int = setting(8321, "on 127.0.0.1; 0 takes any free one", least=0, most=65535)
    browser: bool = setting(True, "open the page in a browser")


def main(config: Config) -> None:
    if importlib.util.find_spec("nicegui") is None:
        raise InputError("the demo needs its extra: in the checkout, run pip install '.[demo]'")
    from jaxctl.demo import server

    try:
        listener = socket.create_server((server.HOST, config.port))
    except OSError as error:
        raise InputError(f"cannot serve on port {config.port}: {error.strerror}") from None
    # Tabs compute in threads, whose calls across several devices could wait on each other for ever.
    jax.config.update("jax_platforms", "cpu")
    setup(cores=1)
    with contextlib.suppress(KeyboardInterrupt):
        server.serve(listener, config.browser)
