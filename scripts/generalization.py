"""The same as `jaxctl generalization`."""

from jaxctl.cli import main

if __name__ == "__main__":
    main("generalization")
