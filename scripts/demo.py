"""The same as `jaxctl demo`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("demo")
