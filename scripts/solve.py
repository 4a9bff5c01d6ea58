"""The same as `jaxctl solve`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("solve")
