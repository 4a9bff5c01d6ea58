"""The same as `jaxctl check`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("check")
