"""The same as `jaxctl plot`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("plot")
