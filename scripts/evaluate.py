"""The same as `jaxctl evaluate`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("evaluate")
